"""The verdict in plain text, for a terminal."""

import shlex
from collections.abc import Sequence

from dse.insights.caveats import blockers_of_best, caveats
from dse.insights.findings import findings
from dse.insights.remedy import remedies
from dse.insights.shrink import what_to_shrink
from dse.insights.usable import usable, usual_front
from dse.report import wording
from dse.report.labels import brief_config, wrapped
from dse.results.run import Run
from power.text import clipped, counted, printable

_WIDTH = 80
_INDENT = 10
_MOST_LINES = 6
_GLUE = "\ue000"


def summary(run: Run) -> str:
    verdict, opening = run.verdict, f"{wording.opening(run)}. {wording.headline(run)}"
    top = [*wrapped(printable(opening), _WIDTH), ""]
    if verdict.best is not None:
        config = brief_config(run.results.batch, run.results.batch.config(verdict.best), 48)
        settings = (f"{name}={value}" for name, value in config.items())
        # A setting is never split over two lines.
        text = ", ".join(printable(clipped(one, 68)).replace(" ", _GLUE) for one in settings)
        name = {"pass": "Ship", "too_close": "Closest", "fail": "Nearest"}[verdict.outcome]
        top += [line.replace(_GLUE, " ") for line in _wrapped(name, text)]
        top += ["", *_figures(run), ""]
    notes = (_wrapped(name, printable(text)) for name, text in _notes(run))
    return "\n".join([*top, *(line for block in notes for line in block)])


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Rows as columns, without those columns that are empty."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) for cell, width in zip(row, widths, strict=True) if width
        ).rstrip()
        for row in rows
    ]


def _wrapped(name: str, text: str) -> list[str]:
    lines = wrapped(text, _WIDTH - _INDENT, _MOST_LINES)
    return [("" if at else name).ljust(_INDENT) + line for at, line in enumerate(lines)]


def _figures(run: Run) -> list[str]:
    source = wording.provenance(run)
    marks = {"fail": " FAIL", "too_close": " CLOSE"}
    rows = [
        (
            clipped(printable(line.name), 24),
            line.value,
            f"({line.interval})" if line.interval else "",
            line.limit or ("" if line.provenance == source else line.provenance),
            line.brief_margin + marks.get(line.outcome, ""),
        )
        for line in wording.lines(run)
    ]
    return [f"  {line}" for line in aligned(rows)]


def _remedies(run: Run) -> list[str]:
    return [
        f"dse best RUN {shlex.join(one.flags)} {wording.remedy_passes(run, one)}"
        for one in remedies(run)[:2]
    ]


def _notes(run: Run) -> list[tuple[str, str]]:
    """List the notes under their labels, the most important first."""
    verdict, found = run.verdict, findings(run.home)
    assumed = [] if verdict.best is None else run.assumed(verdict.best)
    rests = f"{counted(len(assumed), 'figure')}: {', '.join(assumed)}" if assumed else None
    life, binds = wording.battery_life(run), wording.binding(run)
    tried = f"{len(run.results):,}, with {len(usual_front(run)):,} on the Pareto front."
    if verdict.best is not None and not usable(run).any():
        tried = f"{len(run.results):,}, of which none is usable, so there is no Pareto front."
    checked, unchecked = (
        ", ".join(name for name, one in wording.evidence(run) if one.state == state)
        for state in ("checked", "unchecked")
    )
    notes = [
        *(("Missing", notice) for notice in blockers_of_best(run)),
        ("Corners", binds and f"{binds}."),
        ("Rails", wording.by_rail(run)),
        ("Devices", wording.by_chip(run)),
        *(("Remedy", text) for text in _remedies(run)),
        ("Model", what_to_shrink(run)),
        ("Checked", checked),
        ("Unchecked", unchecked),
        ("Watched", wording.watched(run)),
        ("Assumed", rests),
        *(("Finding", finding) for finding in found),
        ("Failed", wording.failures(run)),
        *(("Note", notice) for notice in caveats(run)),
        ("Battery", life and f"{life} at this average power."),
        ("Trials", f"{tried} {run.plan.ending}".strip()),
    ]
    return [(name, str(text)) for name, text in notes if text]
