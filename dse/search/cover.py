"""A run that evaluates every configuration at once."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from dse.judging.verdict import require_figures
from dse.results.plan import Plan, Record, Task
from dse.results.run import Run
from dse.search.finalists import confirm
from dse.space import Space
from dse.store.arrays import save_arrays
from dse.store.folder import ARRAYS_FILE, PLAN_FILE, save_plan
from power.digests import digest
from targets.figures import NEEDS_BUILD
from targets.knobs import Config, knob_kind
from targets.result import Column, Result, Results
from targets.target import Target


class _Covered:
    bench = ""

    def __init__(self, run: Run, target: Target) -> None:
        self._run, self._target = run, target

    def run(self) -> Run:
        return self._run

    def finish(self, tasks: list[Task]) -> None:
        for task in tasks:
            run, folder = self._run, f"builds/{digest(dict(task.config))}"
            result = self._target.evaluate(task.config, run.folder / folder, thorough=True)
            self._run = replace(
                run,
                results=_amended(run.results, task.config, result),
                records=[*run.records, Record(task.config, result, task.role, folder=folder)],
            )


def cover(target: Target, space: Space, plan: Plan, folder: Path) -> Run:
    trials = _Covered(Run(folder, plan, target.evaluate_all(space.listed)), target)
    budget, later = trials.run().budget, NEEDS_BUILD if target.confirms else ()
    known = tuple(limit for limit in budget.limits if limit.figure not in later)
    require_figures(trials.run().results, replace(budget, limits=known))
    if not (folder / PLAN_FILE).is_file():
        save_plan(folder, plan)
    if target.confirms:
        confirm(trials)
    run = trials.run()
    save_arrays(folder / ARRAYS_FILE, plan.series, run.results, run.records)
    save_plan(folder, plan)
    return replace(run, measured_now=0)


def _amended(results: Results, config: Config, result: Result) -> Results:
    """Time and power belong to the one row; accuracy and failure to all that share its model."""
    of_model = {name: value for name, value in config.items() if knob_kind(name).changes_model}
    own, same_model = results.batch.matches(config), results.batch.matches(of_model) & results.ok
    unknown = Column.of_figures([None])
    if result.failure:
        columns = {name: c.patched(same_model, unknown) for name, c in results.columns.items()}
        codes = np.where(same_model, len(results.failures), results.failure_codes)
        return Results(results.batch, columns, codes, (*results.failures, result.failure))
    columns = dict(results.columns)
    for name, figure in result.figures.items():
        if name in columns or name in NEEDS_BUILD:
            rows = same_model if name in NEEDS_BUILD else own
            columns[name] = columns.get(name, unknown).patched(rows, Column.of_figures([figure]))
    return replace(results, columns=columns)
