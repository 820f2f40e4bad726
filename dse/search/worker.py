"""One worker on a study: claims a task, evaluates it, and stores what came of it."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from dse.results.plan import Plan, Record, Task
from dse.results.run import Run
from dse.store.database import Database
from power.digests import digest
from targets.knobs import Config
from targets.result import Result
from targets.target import Target

WAIT_S = 0.1


@dataclass
class Worker:
    plan: Plan
    folder: Path
    database: Database
    target: Target
    stack: ExitStack
    """This closes the target, which is opened only when there is something to measure."""
    on_record: Callable[[list[Record]], None]
    _is_open: bool = field(default=False, init=False)

    def run(self, records: list[Record] | None = None) -> Run:
        """Return the run that these records make; by default, all that are stored."""
        records = self.database.state().records if records is None else records
        return Run.of_records(self.folder, self.plan, records)

    def do(self, task: Task, most: int | None = None) -> Record | None:
        """Nothing happens if another worker has the task, or if it would be trial `most` + 1."""
        if not self._is_open:
            self.stack.enter_context(self.target)
            self._is_open = True
        trial_id = self.database.claim(task, most)
        if trial_id is None:
            return None
        folder, thorough = f"trials/{self.plan.series}/{trial_id:04d}", ("sign_off", "build")
        started = time.monotonic()
        result = self.target.evaluate(
            task.config, self.folder / folder, thorough=task.role in thorough
        )
        seconds = round(time.monotonic() - started, 3)
        record = Record(task.config, result, task.role, self.database.bench, folder, seconds)
        self.database.finish(trial_id, record)
        self.on_record(self.database.state().records)
        return record

    def finish(self, tasks: list[Task]) -> None:
        """Share the tasks with any other workers, and take over those that they drop."""
        keys = {task.key for task in tasks}
        while True:
            state = self.database.state()
            if waiting := [task for task in tasks if task.key not in state.taken]:
                self.do(waiting[0])
            elif any(task.key in keys for task in state.running):
                time.sleep(WAIT_S)
            else:
                return

    def repeat_reference(self, label: str) -> None:
        """Measure the first good trial again on this bench, to show drift and offsets."""
        good = [r for r in self.run().records if r.role == "search" and r.result.failure is None]
        if good:
            self.finish([Task(good[0].config, "reference", f"{self.database.bench}/{label}")])

    def import_row(self, config: Config, result: Result) -> None:
        known = [r.result.figures for r in self.run().records_of(config) if r.role == "seed"]
        task = Task(config, "seed", digest(repr(result.figures)))
        if result.figures not in known and (trial_id := self.database.claim(task)) is not None:
            self.database.finish(trial_id, Record(config, result, "seed"))
