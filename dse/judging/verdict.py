"""Judges results against a budget. Nothing here is stored, so the budget can change afterwards."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from dse.judging.budget import Budget, Limit
from dse.judging.front import front
from power.errors import InputError
from power.provenance import PROVENANCES, Provenance, weakest
from targets.figures import LIMITED, is_metric
from targets.knobs import Floats, Ints, Mask
from targets.result import Column, Figure, Result, Results

Outcome = Literal["pass", "too_close", "fail"]
OUTCOMES: tuple[Outcome, ...] = ("pass", "too_close", "fail")
PASS, TOO_CLOSE, FAIL, UNJUDGED = range(4)

_ROUNDING = 1e-9
_TIE = 0.002
"""Measurements that differ by less than this share tie, and the one with more slack wins."""


@dataclass(frozen=True)
class Check:
    """One limit, applied to the best point."""

    limit: Limit
    figure: Figure
    outcome: Outcome

    @property
    def slack(self) -> float:
        """How far inside the limit the value is, as a share of the limit; negative outside."""
        return -float(excess(np.array(self.figure.value), self.limit))


@dataclass(frozen=True, eq=False)
class Verdict:
    outcome: Outcome
    budget: Budget
    objective: str
    best: int | None
    """The winner's row, or the nearest miss's. None when no trial gave the figures."""
    checks: tuple[Check, ...]
    standing: Ints
    """Each row is PASS, TOO_CLOSE or FAIL; UNJUDGED if it failed or lacks a figure."""
    front: Ints
    """The rows on the front of latency and the objective, among those within all other limits."""
    cheaper: int | None
    """A row that would beat a passing winner, but is too close to a limit or is barred."""

    @property
    def judged(self) -> list[str]:
        return self.budget.judged(self.objective)


def excess(value: Floats, limit: Limit) -> Floats:
    over = (value - limit.value) / (abs(limit.value) or 1.0)
    return -over if limit.floor else over


def standing_of(column: Column, limit: Limit, margin: float) -> Ints:
    """Say how each row stands against one limit."""
    worst, kindest = (column.low, column.high) if limit.floor else (column.high, column.low)
    reserve = 0.0 if limit.floor or limit.is_period else margin
    standing = np.full(len(worst), TOO_CLOSE, dtype=np.int8)
    standing[excess(worst, limit) <= _ROUNDING - reserve] = PASS
    standing[excess(kindest, limit) > _ROUNDING] = FAIL
    standing[np.isnan(column.value)] = UNJUDGED
    return standing


def provenance_of(result: Result, judged: Sequence[str]) -> Provenance | None:
    """Return the weakest provenance among the judged figures that the result has."""
    found = [result.figures[name].provenance for name in judged if name in result.figures]
    return weakest(found) if found else None


def require_figures(results: Results, budget: Budget) -> None:
    """Refuse a budget that speaks of a figure which no trial has."""
    wanted = [limit.figure for limit in budget.limits] + [budget.objective(results.columns)]
    missing = [name for name in wanted if name not in results.columns]
    if missing and results.ok.any():
        known = [n for n in results.columns if n in LIMITED or is_metric(n)]
        advice = f"limit one of these instead: {', '.join(known)}"
        imported = PROVENANCES.index("imported")
        if any((column.provenance == imported).any() for column in results.columns.values()):
            advice += f'; if a column holds it, give dse run --column "HEADER={missing[0]}"'
        raise InputError(f"the budget needs {missing[0]}, which no trial has; {advice}")


def judge(
    results: Results, budget: Budget, doubted: Mask | bool = False, barred: Mask | bool = False
) -> Verdict:
    """Something speaks against a `doubted` row. A `barred` one stands well, but cannot win yet."""
    objective = budget.objective(results.columns)
    unknown = Column.of(np.full(len(results), np.nan), "estimated")
    aim = results.columns.get(objective, unknown)
    standing = np.where(results.ok & ~np.isnan(aim.value), PASS, UNJUDGED).astype(np.int8)
    eligible = standing == PASS
    miss = np.full(len(results), -np.inf)
    for limit in budget.limits:
        column = results.columns.get(limit.figure, unknown)
        against = standing_of(column, limit, budget.margin)
        standing = np.maximum(standing, against)
        miss = np.maximum(miss, excess(column.value, limit))
        if limit.figure not in ("latency", objective):
            # A build that was not checked yet may be on the front, but cannot win.
            eligible &= against != FAIL
    latency = results.values("latency" if "latency" in results.columns else objective)
    on_front = front(np.where(eligible, latency, np.nan), aim.value)
    standing = np.maximum(standing, np.where(doubted, TOO_CLOSE, PASS).astype(np.int8))
    earned = np.maximum(standing, np.where(barred, TOO_CLOSE, PASS))
    level = int(earned.min(initial=UNJUDGED))
    if level == UNJUDGED:
        return Verdict("fail", budget, objective, None, (), standing, on_front, None)

    likely = (standing <= TOO_CLOSE) & (miss <= _ROUNDING)
    if level == PASS or likely.any():
        best = _cheapest(np.flatnonzero(likely & (earned == level)), aim, latency)
    else:
        rows = np.flatnonzero(earned == level)
        best = _cheapest(rows[miss[rows] <= miss[rows].min() + _ROUNDING], aim, latency)
    rivals = np.flatnonzero(likely & (aim.value < aim.value[best] - 0.01 * abs(aim.value[best])))
    cheaper = _cheapest(rivals, aim, latency) if level == PASS and len(rivals) else None
    checks = []
    for limit in budget.limits:
        figure = results.columns[limit.figure].figure(best)
        assert figure is not None
        against = standing_of(Column.of_figures([figure]), limit, budget.margin)
        checks.append(Check(limit, figure, OUTCOMES[against[0]]))
    return Verdict(
        OUTCOMES[level], budget, objective, best, tuple(checks), standing, on_front, cheaper
    )


def _cheapest(rows: Ints, aim: Column, latency: Floats) -> int:
    least = rows[np.argmin(aim.value[rows])]
    noisy = PROVENANCES[aim.provenance[least]] in ("measured", "simulated")
    reach = aim.value[least] + abs(aim.value[least]) * (_TIE if noisy else _ROUNDING)
    tied = rows[aim.value[rows] <= reach]
    return int(tied[np.argmin(np.nan_to_num(latency[tied], nan=np.inf))])
