"""The fronts of two runs on one plot."""

from dataclasses import replace

import numpy as np

from dse.report import wording
from dse.report.plots import marks, plot
from dse.report.plots.pareto import MOST_BARRED, MOST_RANKED, front_of, short_name
from dse.report.plots.plot import Area, Axis, Panel, Plot, Series, Style
from dse.results.run import Run
from power.text import clipped
from targets.knobs import Ints

_STYLES = (
    Style(plot.ORANGE, "square", 7.0, hollow=True, line="steps"),
    Style(plot.BLUE, "circle", 5.0, line="steps"),
)


def overlay(old: Run, new: Run, figures: list[str], common: tuple[Ints, Ints]) -> Plot:
    """With a single figure there are no fronts, and the common configurations are listed."""
    runs = (old, new)
    names = [
        f"{word}: {run.folder.resolve().name}"
        for word, run in zip(("Before", "After"), runs, strict=True)
    ]
    panel = (
        _fronts(runs, names, *figures[:2])
        if figures[1:]
        else _listed(runs, names, figures[0], common)
    )
    sources = [marks.source(run, figures[:2], np.flatnonzero(run.results.ok)) for run in runs]
    source = sources[0] if len(set(sources)) == 1 else f"before {sources[0]}; after {sources[1]}"
    outcomes = [wording.OUTCOMES[run.verdict.outcome] for run in runs]
    title = f"{outcomes[0]} before, {outcomes[1].lower()} after"
    return Plot(title, marks.subtitle(new, source), [panel], marks.best_of(new))


def _fronts(runs: tuple[Run, Run], names: list[str], x: str, y: str) -> Panel:
    lines, stars = [], []
    for run, name, style in zip(runs, names, _STYLES, strict=True):

        def series(label: str, look: Style, rows: Ints, run: Run = run) -> Series:
            bars = [marks.ends(run, n, rows) if len(rows) <= MOST_BARRED else None for n in (x, y)]
            places = marks.shown(run, x, rows), marks.shown(run, y, rows)
            hovers = marks.hovers(run, rows, [x, y])
            return Series(label, look, *places, bars[0], bars[1], hovers=hovers)

        rows = front_of(run, x, y)
        lines.append(series(name, replace(style, marker=None) if len(rows) > 60 else style, rows))
        if run.verdict.best is not None:
            look = replace(
                plot.BEST, color=style.color, hollow=style.hollow, size=2.2 * style.size + 6
            )
            label = f"{wording.CHOICES[run.verdict.outcome]} {name.partition(':')[0].lower()}"
            stars.append(series(label, look, np.array([run.verdict.best])))
    drawn, new = [one for one in (*lines, *stars) if len(one.x)], runs[1]
    across, up = marks.rules(new, x, "x"), marks.rules(new, y, "y")
    xs = [[r.value for r in across], *(v for s in drawn for v in (s.x, *(s.x_ends or ())))]
    ys = [[r.value for r in up], *(v for s in drawn for v in (s.y, *(s.y_ends or ())))]
    box = Area(plot.BUDGET_FILL, marks.allowed(new, x), marks.allowed(new, y), "Budget")
    axes = Axis.around(wording.title(x), xs), Axis.around(wording.title(y), ys)
    return Panel(*axes, drawn, across + up, [box] if across or up else [])


def _listed(runs: tuple[Run, Run], names: list[str], x: str, common: tuple[Ints, Ints]) -> Panel:
    first = np.argsort(runs[1].results.values(x)[common[1]], kind="stable")[:MOST_RANKED]
    places = np.arange(len(first), dtype=float)
    drawn = [
        Series(name, replace(style, line=None), marks.shown(run, x, rows[first]), places)
        for run, name, style, rows in zip(runs, names, _STYLES, common, strict=True)
    ]
    rules = marks.rules(runs[1], x, "x")
    across = Axis.around(wording.title(x), [[r.value for r in rules], *(one.x for one in drawn)])
    labels = [clipped(short_name(runs[1], row), 48) for row in common[1][first]]
    return Panel(across, Axis.listing(labels or ["nothing in common"]), drawn, rules)
