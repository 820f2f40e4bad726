"""Sign-off: the finalists are measured again in turn, and the verdict rests on that alone."""

import time
from collections import Counter

import numpy as np

from dse.judging.verdict import FAIL, judge
from dse.results.repeats import identity
from dse.search.builds import MAX_BUILDS
from dse.search.trials import WAIT_S, reference_task
from dse.search.worker import Worker
from dse.store.database import Task
from dse.store.folder import Run
from targets.knobs import Config

_FINALISTS = 3
_CLOSE = 0.02
"""A runner-up within this share of the winner could swap places with it."""
_ROUNDS = 4


def finalists(run: Run) -> list[Config]:
    verdict, results = run.verdict, run.results
    if verdict.best is None:
        return []
    rows = [verdict.best] if verdict.cheaper is None else [verdict.best, verdict.cheaper]
    aim = results.values(verdict.objective)
    others = (verdict.standing < FAIL) & (
        aim <= aim[verdict.best] + _CLOSE * abs(aim[verdict.best])
    )
    others[rows] = False
    while len(rows) < _FINALISTS and others.any():
        runner_up = judge(results.take(others), verdict.budget).best
        rows.append(int(np.flatnonzero(others)[runner_up]))
        others[rows] = False
    return [results.batch.config(row) for row in rows]


def sign_off(worker: Worker) -> None:
    """Goes on while fresh figures, or real builds, hand the lead to a point that has had none."""
    measured = worker.setup.is_physical
    repeats = [str(n) for n in range(worker.setup.study.search.repeats if measured else 1)]
    for _ in range(_ROUNDS if measured else MAX_BUILDS):
        state = worker.database.state()
        tried = Counter(identity(r.config) for r in state.records if r.role == "search")
        chosen = finalists(worker.run_of(state.records))[: None if measured else 1]
        # A failed trial that was tried again is signed off again, under new keys.
        tasks = [
            Task(
                config,
                "sign_off" if measured else "build",
                repeat + "'" * (tried[identity(config)] - 1),
            )
            for repeat in repeats
            for config in chosen
        ]
        finished = state.taken - {task.key for task in state.running}
        if all(task.key in finished for task in tasks if task.config == chosen[0]):
            return
        _finish(worker, tasks)
        last = reference_task(worker, state.records, "last") if measured else None
        if last and any(record.bench == worker.database.bench for record in state.records):
            _finish(worker, [last])


def _finish(worker: Worker, tasks: list[Task]) -> None:
    """Share the tasks with any other workers, and take over those that they drop."""
    keys = {task.key for task in tasks}
    while True:
        state = worker.database.state()
        waiting = [task for task in tasks if task.key not in state.taken]
        if waiting:
            worker.do(waiting[0])
        elif any(task.key in keys for task in state.running):
            time.sleep(WAIT_S)
        else:
            return
