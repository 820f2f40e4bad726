"""The verdict on one screen, in plain text."""

import shlex
from collections.abc import Sequence

from dse.insights.caveats import bars
from dse.insights.findings import findings
from dse.insights.remedy import remedies
from dse.insights.shrink import what_to_shrink
from dse.insights.usable import usable, usual_front
from dse.report import wording
from dse.report.labels import brief_config, wrapped
from dse.results.run import Run
from power.text import clipped, counted, printable

_WIDTH = 80
_HEIGHT = 23
"""With the report's path, which follows, a screen of 24 lines."""
_INDENT = 10
_FIRST = (
    "knob_like_corner",
    "nothing_measured",
    "achieved_clock",
    "several_boards",
    "timer_disagrees",
    "drift",
    "low_sqnr",
)
"""These notices change how the figures are to be read, so they are never cut from the screen."""
_ADVICE = ("Remedy", "Model")
"""These notes end in their answer, so they keep a line more than the others."""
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
        top += [line.replace(_GLUE, " ") for line in _wrapped(name, text, 6)]
        top += ["", *_figures(run), ""]
    notes = _notes(run)
    room = _HEIGHT - len(top)
    for most in (4, 3, 2):
        blocks = [_wrapped(name, printable(text), most) for name, text in notes]
        if sum(map(len, blocks)) <= room:
            break
    left_out = 0
    while len(blocks) > 3 and sum(map(len, blocks)) + bool(left_out) > room:
        del blocks[-2]
        left_out += 1
    more = _wrapped("", f"The report has {counted(left_out, 'more note')}.", 1) if left_out else []
    return "\n".join([*top, *(line for block in blocks for line in block), *more])


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Rows as columns, without those columns that are empty."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) for cell, width in zip(row, widths, strict=True) if width
        ).rstrip()
        for row in rows
    ]


def _wrapped(name: str, text: str, most: int) -> list[str]:
    lines = wrapped(text, _WIDTH - _INDENT, max(most, 3) if name in _ADVICE else most)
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
    """The most important note comes first; the count of trials is always last."""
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
    remarks = wording.remarks(run, found)
    notes = [
        *(("Missing", notice) for notice in bars(run)),
        ("Corners", binds and f"{binds}."),
        ("Rails", wording.by_rail(run)),
        ("Devices", wording.by_chip(run)),
        *(("Finding", finding) for finding in found if finding.code in _FIRST),
        *(("Remedy", text) for text in _remedies(run)),
        ("Model", what_to_shrink(run)),
        *(("Note", notice) for notice in remarks if notice.code in _FIRST),
        ("Checked", checked),
        ("Unchecked", unchecked),
        ("Assumed", rests),
        *(("Finding", finding) for finding in found if finding.code not in _FIRST),
        ("Failed", wording.failures(run)),
        *(("Note", notice) for notice in remarks if notice.code not in _FIRST),
        ("Battery", life and f"{life} at this average power."),
        ("Trials", f"{tried} {run.plan.ending}".strip()),
    ]
    return [(name, str(text)) for name, text in notes if text]
