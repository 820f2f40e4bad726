"""What a reader of the verdict should know before trusting it."""

from collections.abc import Iterator

from dse.insights.drift import bench_offsets, drift
from dse.results.run import Run
from power.notice import Notice
from targets.figures import show_figure
from targets.knobs import show_config


def caveats(run: Run) -> list[Notice]:
    """Return the notices about the best point, and then those about the run."""
    found = [] if run.verdict.best is None else list(_about_best(run, run.verdict.best))
    return [*found, *drift(run.records), *bench_offsets(run.records), *run.plan.notices]


def _about_best(run: Run, row: int) -> Iterator[Notice]:
    verdict, result, kind = run.verdict, run.result(row), run.plan.kind
    config = run.results.batch.config(row)
    records = run.records_of(config)
    yield from result.notices
    wakes = not kind.runs_programs and config.get("sleep") != "none"
    if wakes and "latency" in result.figures and "wake" not in result.figures:
        yield Notice("wake_unknown", "Wake-up time is unknown, so the latency does not count it.")
    if kind.measures and not any(record.role == "sign_off" for record in records):
        text = "This point was not measured again for sign-off: run with this budget."
        yield Notice("not_signed_off", text)
    built = any(record.role == "build" or record.result.costs for record in records)
    if kind.computes and run.plan.compiled and not built:
        text = "This point was not built or checked numerically: run with this budget."
        yield Notice("not_built", text)
    if any(limit.is_period for limit in verdict.budget.limits):
        period = show_figure("latency", verdict.budget.ceiling("latency") or 0.0)
        text = f"Each frame must end within the period of {period}; --period changes it."
        yield Notice("period_binds", text)
    if verdict.cheaper is not None:
        other = run.results.batch.config(verdict.cheaper)
        changes = show_config({k: value for k, value in other.items() if config[k] != value})
        aim = run.results.values(verdict.objective)[verdict.cheaper]
        amount = show_figure(verdict.objective, aim)
        yield Notice("cheaper", f"{changes} would give {amount}, but is too close to a limit.")
