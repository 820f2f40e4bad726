"""Rivals that the readings cannot tell from the leader, and which of them to measure again."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dse.insights.drift import keeps_moving
from dse.judging.verdict import FAIL, PASS, standing_of
from dse.results.history import History, identity
from dse.results.plan import Task
from dse.results.run import Run
from dse.sampler.problem import Problem, scatter_of
from targets.figures import kind_of
from targets.knobs import Floats
from targets.result import Results

_TIE = 0.01
"""A rival that cannot be better than the leader by this share is told apart, or ties."""
_SDS = 2.0
_MOST_EACH, _MOST_IN_ALL = 16, 100
_WILD = 0.1
"""A single reading may be this much too high, whatever its interval says."""
_MOST_SIGNED = 10


class CloseCalls(NamedTuple):
    task: Task | None = None
    """The next repeat, if one is due."""
    undecided: int = 0
    """So many rivals could still be better than the leader."""


def close_calls(
    run: Run, problem: Problem, seen: Results, bounds: Callable[[], Floats]
) -> CloseCalls:
    """Choose a rival or the leader to measure again, and count the rivals that are undecided.

    `seen` has the first corner's means and scatter. `bounds` gives each row's lower bound.
    """
    objective, budget = problem.objective, problem.budget
    if kind_of(objective).pooling == "worst":  # No repeat could take back a worst case.
        return CloseCalls()
    loss = budget.sign * seen.values(objective)
    standing = np.where(seen.ok & np.isfinite(loss), PASS, FAIL)
    for limit in budget.limits:
        if limit.figure != objective or limit.floor != (budget.sign < 0):
            against = standing_of(seen.column(limit.figure), limit, budget.margin)
            standing = np.maximum(standing, against)
    rows = np.flatnonzero(standing == min(standing.min(initial=FAIL), FAIL - 1))
    if len(rows) < 2:
        return CloseCalls()
    leader, *others = rows[np.argsort(loss[rows], kind="stable")]
    rivals, size = np.array(others), abs(loss[leader])
    counts = Counter(identity(record.config) for record in History(run.records).repeats)

    def repeats(row: int) -> int:
        return counts[identity(seen.batch.config(row))]

    scatter = np.nan_to_num(seen.values(scatter_of(objective)))
    gaps = loss[rivals] - loss[leader]
    reach = gaps - _SDS * np.hypot(scatter[rivals], scatter[leader])
    undecided = rivals[np.argsort(reach, kind="stable")][: np.sum(reach < -_TIE * size)]
    due = [min(rival, leader, key=repeats) for rival in undecided]
    once = [row for row in rivals[(gaps > _TIE * size) & (gaps < _WILD * size)] if not repeats(row)]
    if once and not due and kind_of(objective).pooling == "mean" and len(counts) < _MOST_SIGNED:
        # The other trials may say that one of these should have read lower.
        least = bounds()
        due = [row for row in once if least[row] < loss[leader] - _TIE * size]
    row = next((row for row in due if repeats(row) < _MOST_EACH), None)
    # On a board that drifts, each repeat is further from the readings that it is pooled with.
    if row is None or counts.total() >= _MOST_IN_ALL or keeps_moving(run.records, objective):
        return CloseCalls(None, len(undecided))
    label = f"{repeats(row)} in a close call"
    return CloseCalls(Task(seen.batch.config(row), "sign_off", label, run.plan.first_corner))
