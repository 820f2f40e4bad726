"""What a reader of the verdict should know before trusting it."""

from collections.abc import Iterator

import numpy as np

from dse.insights.drift import bench_offsets, drift
from dse.insights.rivals import unvisited_rivals
from dse.judging.verdict import FAIL, PASS, standing_of
from dse.results.evidence import NEEDS
from dse.results.repeats import good_sign_offs
from dse.results.run import Run
from power.notice import Notice
from power.text import counted
from targets.estimate.corners import beyond_profile
from targets.figures import label, show_figure
from targets.knobs import show_config, show_value

_NOT_BUILT = Notice(
    "not_built", "This point was not built or checked numerically: run with this budget."
)
_UNPROVEN = Notice(
    "unproven", "The table marks this row as unproven: it lacked evidence when it was exported."
)


def caveats(run: Run) -> list[Notice]:
    """Return the notices about the best point, and then those about the run."""
    run = run.home
    found = [] if run.verdict.best is None else list(_about_best(run, run.verdict.best))
    found += [*_about_age(run), *drift(run.records), *bench_offsets(run.records), *run.plan.notices]
    return list(dict.fromkeys([*bars(run), *found]))


def bars(run: Run) -> list[Notice]:
    """Return the notices that keep the best point from a pass which its figures could give."""
    best = run.home.verdict.best
    return [] if best is None or run.verdict.outcome == "fail" else bars_of(run.home, best)


def bars_of(run: Run, row: int) -> list[Notice]:
    """Return what keeps a trial of one chip's run from a pass, apart from its figures."""
    plan, of_case = run.plan, run.cases[row].bars if run.cases else []
    if of_case or not run.verdict.barred[row]:
        return of_case
    if not run.barred[row]:
        return [_UNPROVEN]
    if run.ram_unproven[row]:
        return [_NOT_BUILT]
    missing = [c for c, lacks in zip(plan.corners, run.lacking[:, row], strict=True) if lacks]
    if run.cases:
        layer = run.layers[plan.corners.index(missing[0])]
        name = next(name for name in run.verdict.judged if np.isnan(layer.values(name)[row]))
        text = f"It gave no {label(name)} at {show_config(missing[0])}: have it reported there too."
        return [Notice("corner_missing", text)]
    device = run.device if plan.kind.computes else None
    if reason := device and beyond_profile(device, missing[0], plan.first_corner):
        text = f"Power cannot be estimated at {show_config(missing[0])}: {reason}."
        return [Notice("corner_missing", text)]
    return [Notice("corner_missing", plan.how_to_measure(missing))]


def _about_age(run: Run) -> Iterator[Notice]:
    records = run.case.records if run.case else run.records
    if run.measured_now == 0 and run.plan.kind.measures and records:
        date = max(record.date for record in records)[:16].replace("T", " ") or "an earlier run"
        text = (
            f"Nothing was measured now: these figures are from {date}. If the board or a file "
            "outside target.inputs has changed since, give another --out."
        )
        yield Notice("nothing_measured", text)
    if run.measured_now is None and run.plan.storage == "shared":
        text = "This is a copy of a shared database; dse run with --storage adds what is newer."
        yield Notice("copy_of_shared", text)
    signed = map(good_sign_offs, run.case.by_corner if run.case else ())
    if any(len({(r.bench, r.board) for r in good}) > 1 for good in signed):
        text = (
            "It was signed off on more than one bench, port or prefix, and the worst is judged. "
            "Another --out judges the present one alone."
        )
        yield Notice("several_boards", text)


def _about_best(run: Run, row: int) -> Iterator[Notice]:
    verdict, result, kind = run.verdict, run.result(row), run.plan.kind
    config = run.results.batch.config(row)
    records = run.records_of(config)
    told = bars(run)
    yield from (n for n in result.notices if not any(bar.text.endswith(n.text) for bar in told))
    for name, hertz in result.achieved.items():
        asked, real = show_value(name, config[name]), show_value(name, hertz)
        yield Notice("achieved_clock", f"Asked for {name}={asked}, the board runs at {real}.")
    if earlier := [r.result.failure for r in records if r.role == "search" and r.result.failure]:
        yield Notice("failed_before", f"It was tried again after it had failed: {earlier[-1]}")
    wakes = not kind.runs_programs and config.get("sleep") != "none"
    if wakes and "latency" in result.figures and "wake" not in result.figures:
        yield Notice("wake_unknown", "Wake-up time is unknown, so the latency does not count it.")
    for one in run.case.evidence if run.case else ():
        if one.state == "missing":
            yield Notice(NEEDS[one.subject].code, one.text)
    built = any(record.role == "build" or record.result.costs for record in records)
    if kind.computes and run.plan.compiled and not built:
        yield _NOT_BUILT
    yield from _about_unbuilt(run, row)
    for rival, corner in unvisited_rivals(run)[:1]:
        text = (
            f"{show_config(run.results.batch.config(rival))} is only estimated to miss the budget "
            f"at {show_config(corner)}. Narrow [space] to it to find out."
        )
        yield Notice("ruled_out_by_estimate", text)
    if any(limit.is_period and limit.figure == "latency" for limit in verdict.budget.limits):
        period = show_figure("latency", verdict.budget.ceiling("latency") or 0.0)
        text = f"Each frame must end within the period of {period}; --period changes it."
        yield Notice("period_binds", text)
    if verdict.cheaper is not None:
        other = run.results.batch.config(verdict.cheaper)
        changes = show_config({k: value for k, value in other.items() if config[k] != value})
        aim = run.results.values(verdict.objective)[verdict.cheaper]
        amount = show_figure(verdict.objective, aim)
        why = "is too close to a limit."
        if run.doubted[verdict.cheaper] or verdict.standing[verdict.cheaper] == PASS:
            why = f"cannot pass. {bars_of(run, verdict.cheaper)[0]}"
        yield Notice("cheaper", f"{changes} would give {amount}, but {why}")


def _about_unbuilt(run: Run, row: int) -> Iterator[Notice]:
    verdict = run.verdict
    if unbuilt := [name for name in verdict.judged if run.plan.needs_build(name)]:
        hopeful = [
            standing_of(run.results.column(limit.figure), limit, verdict.budget.margin) != FAIL
            for limit in verdict.budget.limits
        ]
        lacking = np.isnan(run.results.values(unbuilt[0])) & run.results.ok
        better = ~(verdict.loss >= verdict.loss[row]) | (verdict.outcome != "pass")
        if count := np.count_nonzero(np.all([lacking, better, *hopeful], axis=0)):
            text = (
                f"{counted(count, 'configuration')} that could win lack {label(unbuilt[0])}, since "
                "they were not built: run with this budget, or narrow the space."
            )
            yield Notice("rivals_not_built", text)
