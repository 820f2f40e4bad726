"""What each knob is worth: what changing it alone does to the best configuration."""

import numpy as np

from dse.insights.worth import Basis, Change, changes
from dse.report import wording
from dse.report.plots import marks, plot
from dse.report.plots.pareto import usual_axes
from dse.report.plots.plot import Axis, Panel, Plot, Rule, Series, Style
from dse.results.run import Run
from power.text import clipped
from targets.figures import unit_of
from targets.knobs import show_value

_MOST_ROWS = 20
_GROUPS: dict[tuple[Basis, bool], tuple[str, Style]] = {
    ("paired", False): ("Median of other pairs", Style(plot.MUTED, bars=True, hollow=True)),
    ("predicted", False): ("Predicted to miss", Style(plot.ORANGE, bars=True, hollow=True)),
    ("predicted", True): ("Predicted to pass", Style(plot.BLUE, bars=True, hollow=True)),
    ("tried", False): ("Does not pass", Style(plot.ORANGE, bars=True)),
    ("tried", True): ("Passes", Style(plot.BLUE, bars=True)),
}


def knobs(run: Run) -> Plot | None:
    figures = [name for name in reversed(usual_axes(run) or ()) if name]
    found = changes(run, figures, _MOST_ROWS)
    if not found:
        return None
    names = (
        f"{clipped(one.knob, 24)}: "
        + " → ".join(clipped(show_value(one.knob, v), 16) for v in (one.old, one.new))
        for one in found
    )
    rows = Axis.listing(list(names))
    source = marks.source(run, figures, np.flatnonzero(run.results.ok))
    return Plot(
        "What each knob is worth",
        marks.subtitle(run, source, "the change when one knob alone is set otherwise"),
        [_panel(found, rows, figure) for figure in figures],
        marks.best_of(run),
    )


def _panel(found: list[Change], rows: Axis, figure: str) -> Panel:
    scale = unit_of(figure)[2]
    effects = np.array([change.effects[figure] for change in found])
    drawn = []
    for kind, (name, style) in _GROUPS.items():
        places = np.flatnonzero([(change.basis, change.passes) == kind for change in found])
        labels = [marks.amount(figure, effect, "+") for effect in effects[places]]
        if len(places):
            at = effects[places] / scale, places.astype(float)
            drawn.append(Series(name, style, *at, labels=labels))
    low, high = min(effects.min(), 0.0) / scale, max(effects.max(), 0.0) / scale
    room = 0.5 * (high - low or 1.0)
    title = f"Δ {wording.with_unit(figure)}"
    across = Axis(title, low - room * (1 if low else 0.05), high + room)
    return Panel(across, rows, drawn, [Rule("x", 0.0, color=plot.MUTED)])
