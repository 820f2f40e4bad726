"""One worker on a study: claims a task, evaluates it, and stores what came of it."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from dse.results.plan import Plan, Record
from dse.search.builds import built
from dse.store.database import Database, Task
from dse.store.folder import Run
from dse.study.setup import Setup
from power.digests import digest
from power.errors import MeasurementError
from targets.knobs import Config
from targets.result import Result
from targets.target import Target

_OF_THE_BUILD = ("ram", "flash", "sqnr")


@dataclass
class Worker:
    setup: Setup
    plan: Plan
    folder: Path
    database: Database
    target: Target
    stack: ExitStack
    """Closes the target, which is opened only when there is something to measure."""
    on_record: Callable[[list[Record]], None]
    _is_open: bool = field(default=False, init=False)

    def run_of(self, records: list[Record]) -> Run:
        return Run.of_records(self.folder, self.plan, records)

    def do(self, task: Task, most: int | None = None) -> Record | None:
        """Nothing happens if another worker has the task, or if it would be trial `most` + 1."""
        if not self._is_open:
            self.stack.enter_context(self.target)
            self._is_open = True
        trial_id = self.database.claim(task, most)
        if trial_id is None:
            return None
        folder = f"trials/{self.plan.series}/{trial_id:04d}"
        started = time.monotonic()
        result = evaluate(
            self.setup, self.plan, self.target, task.config, self.folder / folder,
            final=task.role in ("sign_off", "build"),
        )  # fmt: skip
        seconds = round(time.monotonic() - started, 3)
        record = Record(task.config, result, task.role, self.database.bench, folder, seconds)
        self.database.finish(trial_id, record)
        self.on_record(self.database.state().records)
        return record

    def import_row(self, config: Config, result: Result) -> None:
        trial_id = self.database.claim(Task(config, "seed", digest(repr(result))))
        if trial_id is not None:
            self.database.finish(trial_id, Record(config, result, "seed"))


def evaluate(
    setup: Setup, plan: Plan, target: Target, config: Config, folder: Path, *, final: bool
) -> Result:
    """A trial on the target, with what only the compiler can tell. `final` is for sign-off."""
    if setup.rows:
        return target.evaluate(config, folder)
    for obstacle in setup.costs.obstacles if setup.costs else ():
        if obstacle.when.items() <= config.items():
            return Result(failure=obstacle.reason)
    judged = {limit.figure for limit in plan.budget.limits}
    needs_build = final or "sqnr" in judged
    build = built(setup, plan.workload, config, folder) if needs_build else None
    if build and (build.failure or not setup.is_physical):
        return build
    try:
        result = target.evaluate(config, folder, thorough=final)
    except MeasurementError as error:
        return Result(failure=str(error))
    if result.failure or not setup.is_physical or setup.costs is None:
        return result
    known = build or setup.estimate(plan.workload).explain(config)
    sizes = {name: known.figures[name] for name in _OF_THE_BUILD if name in known.figures}
    return replace(
        result,
        figures=sizes | dict(result.figures),
        warnings=(*result.warnings, *known.warnings),
        files={**known.files, **result.files},
    )
