"""A run's verdict as Markdown, for a pull request, a ticket or a wiki."""

import shlex
from collections.abc import Iterator

import numpy as np

from dse.insights.caveats import blockers_of_best
from dse.insights.findings import findings
from dse.insights.remedy import remedies
from dse.insights.shrink import what_to_shrink
from dse.insights.usable import usual_axes, usual_front
from dse.report import wording
from dse.report.facts import facts
from dse.report.labels import MARKDOWN_SEAL, markdown, markdown_table
from dse.results.run import Run
from power.text import printable
from targets.figures import show_figure
from targets.knobs import show_config, show_value

_MOST_ON_FRONT = 20


def summary_of(run: Run) -> str:
    blocks = [f"# {markdown(run.plan.name)}", *_verdict(run), *_remedies(run)]
    blocks += _section("Notes", "\n".join(f"- {markdown(note)}" for note in _notes(run)))
    blocks += _section("Corners", markdown_table(*wording.at_corners(run)))
    evidence = ([name, one.state, one.text] for name, one in wording.evidence(run))
    blocks += _section("Evidence", markdown_table(["Subject", "State", "Found"], evidence))
    blocks += _section("Pareto front", *_front(run))
    blocks += _section("Versions and hashes", markdown_table(["Item", "Value"], facts(run).items()))
    return "\n\n".join([*blocks, MARKDOWN_SEAL])


def _section(heading: str, *blocks: str) -> list[str]:
    return [f"## {heading}", *filter(None, blocks)] if any(blocks) else []


def _verdict(run: Run) -> Iterator[str]:
    verdict = run.verdict
    yield f"**{wording.opening(run)}.** {markdown(wording.headline(run))}"
    if verdict.best is None:
        return
    figures = (
        [one.name, one.value, one.interval, one.provenance, one.limit, one.margin_in_full]
        for one in wording.lines(run)
    )
    yield markdown_table(["Figure", "Value", "Interval", "Source", "Limit", "Margin"], figures)
    yield from (f"**Missing for a pass.** {markdown(one.text)}" for one in blockers_of_best(run))
    config = run.results.batch.config(verdict.best)
    settings = ([name, show_value(name, value)] for name, value in config.items())
    yield from _section(
        wording.SETTINGS[verdict.outcome], markdown_table(["Knob", "Value"], settings)
    )


def _remedies(run: Run) -> list[str]:
    blocks = []
    for remedy in remedies(run):
        blocks.append(markdown(wording.remedy(run, remedy)))
        # No text can end an indented block of code.
        blocks.append(f"    dse best RUN {printable(shlex.join(remedy.flags))}")
    return _section("What would pass", *blocks)


def _notes(run: Run) -> list[str]:
    found, life, best = findings(run.home), wording.battery_life(run), run.verdict.best
    assumed = [] if best is None else run.assumed(best)
    notes = [
        assumed and f"The estimate rests on these assumed figures: {', '.join(assumed)}.",
        *(f"Finding: {finding}" for finding in found),
        (binds := wording.binding(run)) and f"{binds}.",
        what_to_shrink(run),
        *wording.notes(run),
        life and f"The battery lasts {life}, counting only this power.",
    ]
    return [str(note) for note in notes if note]


def _front(run: Run) -> list[str]:
    front, results, standings = usual_front(run), run.results, wording.statuses(run)
    names = list(filter(None, usual_axes(run) or ()))
    spaced = np.linspace(0, len(front) - 1, min(len(front), _MOST_ON_FRONT)).round().astype(int)
    rows = (
        [
            *(show_figure(name, results.values(name)[row]) for name in names),
            wording.STANDINGS[standings[row]],
            show_config(wording.varied(run, row)),
        ]
        for row in front[spaced].tolist()
    )
    table = markdown_table([*map(wording.capitalized, names), "Status", "Configuration"], rows)
    more = f"These are {len(spaced)} of its {len(front):,} points; a .csv export has all."
    return [table, more if len(front) > len(spaced) else ""]
