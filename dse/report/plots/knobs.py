"""What each knob is worth: what changing it alone does to the best configuration."""

import numpy as np

from dse.report import wording
from dse.report.plots import marks, plot
from dse.report.plots.pareto import usual_axes
from dse.report.plots.plot import Axis, Panel, Plot, Rule, Series, Style
from dse.report.worth import Change, changes
from dse.store.folder import Run
from dse.verdict import PASS
from targets.knobs import show_value
from targets.result import show_figure, unit_of

_MOST_ROWS = 20
_GROUPS = {
    "Meets the budget": Style(plot.BLUE, bars=True),
    "Does not": Style(plot.ORANGE, bars=True),
    "Median of other pairs": Style(plot.GREY, bars=True, hollow=True),
}


def knobs(run: Run) -> Plot | None:
    figures = [name for name in reversed(usual_axes(run) or ()) if name]
    found = changes(run, figures, _MOST_ROWS)
    if not found:
        return None
    names = (
        f"{wording.clipped(one.knob, 24)}: "
        + " → ".join(wording.clipped(show_value(one.knob, v), 16) for v in (one.old, one.new))
        for one in found
    )
    rows = Axis.listing(list(names))
    source = marks.source(run, figures, np.flatnonzero(run.results.ok))
    return Plot(
        f"{run.plan.name}: what each knob is worth",
        f"{source} · one knob changed at a time",
        [_panel(run, found, rows, figure) for figure in figures],
        marks.best_of(run),
    )


def _group(run: Run, change: Change) -> str:
    if change.row is None:
        return list(_GROUPS)[2]
    return list(_GROUPS)[int(run.verdict.standing[change.row] != PASS)]


def _panel(run: Run, found: list[Change], rows: Axis, figure: str) -> Panel:
    scale = unit_of(figure)[2]
    effects = np.array([change.effects[figure] for change in found])
    drawn = []
    for group, style in _GROUPS.items():
        places = np.flatnonzero([_group(run, change) == group for change in found])
        labels = [
            f"{'+' if one > 0 else '−'}{show_figure(figure, abs(one), 3)}" if one else "0"
            for one in effects[places]
        ]
        if len(places):
            drawn.append(
                Series(group, style, effects[places] / scale, places.astype(float), labels=labels)
            )
    low, high = min(effects.min(), 0.0) / scale, max(effects.max(), 0.0) / scale
    room = 0.75 * (high - low or 1.0)
    title = f"Change in {wording.with_unit(figure)}"
    across = Axis(title, low - room * (1 if low else 0.03), high + room * (1 if low else 0.6))
    return Panel(across, rows, drawn, [Rule("x", 0.0, color=plot.MUTED)])
