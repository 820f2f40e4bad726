"""What a reader of the verdict should know before trusting it."""

from dse.insights.drift import bench_offsets, drift
from dse.store.folder import Run
from power.quantities import show
from targets.figures import show_figure
from targets.knobs import show_config


def caveats(run: Run) -> list[str]:
    """A sentence each, about the best point first and then about the run."""
    found = [] if run.verdict.best is None else _about_best(run, run.verdict.best)
    return [*found, *drift(run.records), *bench_offsets(run.records), *run.plan.notes]


def _about_best(run: Run, row: int) -> list[str]:
    verdict, result = run.verdict, run.result(row)
    config = run.results.batch.config(row)
    roles = {record.role for record in run.records_of(config)}
    found = list(result.warnings)
    wakes = run.plan.kind != "command" and config.get("sleep") != "none"
    if wakes and "latency" in result.figures and "wake" not in result.figures:
        found.append("Wake-up time is unknown, so the latency does not count it.")
    if run.plan.kind in ("bench", "command") and "sign_off" not in roles:
        found.append("This point was not measured again for sign-off: run with this budget.")
    if run.plan.kind == "estimate" and run.records and not roles & {"build", "search"}:
        found.append("This point was not built or checked numerically: run with this budget.")
    stated = run.plan.conditions.get("meter.accuracy", "None")
    if stated != "None" and "target.sim" not in run.plan.conditions:
        found.append(
            f"The meter is taken to be within {show(float(stated), 'share')}, as the study says. "
            "Unless you have checked that, remove meter.accuracy."
        )
    if any(limit.is_period for limit in verdict.budget.limits):
        period = show_figure("latency", verdict.budget.ceiling("latency") or 0.0)
        found.append(f"Each frame must end within the period of {period}; --period changes it.")
    if verdict.cheaper is not None:
        other = run.results.batch.config(verdict.cheaper)
        changes = {name: value for name, value in other.items() if config[name] != value}
        amount = show_figure(
            verdict.objective, run.results.values(verdict.objective)[verdict.cheaper]
        )
        found.append(f"{show_config(changes)} would give {amount}, but is too close to a limit.")
    return found
