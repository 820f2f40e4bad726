"""Chooses the next trial, and says when more are unlikely to change the answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import logsumexp

from dse.judging.verdict import excess
from dse.sampler.belief import Belief
from dse.sampler.candidates import Candidates
from dse.sampler.failures import Failures
from dse.sampler.prior import Prior
from dse.sampler.problem import Problem
from dse.sampler.promise import Bound, Goal, promise
from targets.estimate.tally import Tally
from targets.knobs import Floats, Ints, Mask
from targets.result import Results

MOST_LEARNT = 150
"""Beyond this many trials it learns from the best and the latest, to stay quick."""
_DEADLINES = 16
# It stops when nothing untried has the chance _UNLIKELY of being _WORTHWHILE better.
_WORTHWHILE = {"best": 0.01, "front": 0.03}
_UNLIKELY = 0.03
_SECOND_THOUGHTS = 0.15
_SIZES = ("ram", "flash")
_IMAGE_POWER = 0.5
"""At 1, improvement per minute, it lingers on an image that cannot win."""


@dataclass(frozen=True, eq=False)
class Proposal:
    codes: Ints
    """Untried configurations, the most promising first. None are left if it is empty."""
    is_settled: bool


def counts_wake(results: Results) -> bool:
    """Whether latency includes wake-up. In a table of inference times it does not."""
    bare = np.allclose(results.values("latency"), results.values("inference"), rtol=1e-9, atol=0)
    return not (bare and len(results))


class Planner:
    """The same trials and seed always give the same proposal."""

    def __init__(self, problem: Problem, seed: int) -> None:
        self._problem, self._space, self._seed = problem, problem.space, seed
        self._priors: dict[bool, Prior | None] = {}
        self._tally = Tally(problem.costs, self._space.knobs) if problem.costs else None
        # Less of the objective is better whatever its limit, so that limit bounds nothing.
        self._limits = [
            limit
            for limit in problem.budget.limits
            if (limit.floor or limit.figure != problem.objective)
            and not (limit.figure in _SIZES and self._tally)
        ]
        self._front = problem.aim == "front" and problem.objective != "latency"
        asked = [problem.objective, *["latency"] * self._front, *(x.figure for x in self._limits)]
        self._figures = list(dict.fromkeys(asked))

    def belief(self, results: Results, figures: Sequence[str]) -> Belief:
        wake = counts_wake(results)
        if wake not in self._priors:
            self._priors[wake] = Prior.of(self._problem, wake)
        signed = {"sqnr", *(limit.figure for limit in self._limits if limit.value <= 0)}
        return Belief(self._priors[wake], self._space.knobs, results, figures, signed)

    def propose(self, results: Results, busy: Ints, mine: Ints) -> Proposal:
        """`busy` are being tried by others; `mine` were tried on this bench, in order."""
        rng = np.random.default_rng([self._seed, len(results), len(busy)])
        codes, ok = results.batch.codes, results.ok
        ranked = self._ranked(results)
        learnt = np.union1d(ranked[: MOST_LEARNT // 2], np.flatnonzero(ok)[-MOST_LEARNT // 2 :])
        learnt = ranked if len(ranked) <= MOST_LEARNT else learnt
        belief = self.belief(results.take(learnt), self._figures)
        seen = np.array([belief.scaled(f, results.values(f)[ranked]) for f in self._figures])
        if len(busy):
            seen = np.concatenate([seen, belief.forecast(busy).mean], axis=1)
            belief = belief.assuming(busy)
        failures = Failures(self._space.knobs, codes[~ok], codes[ok])
        candidates = Candidates(self._space, self._space.keys(np.concatenate([codes, busy])))
        pool = candidates.pool(rng, codes[ranked], mine[-1:])
        if not len(pool):
            return Proposal(pool, True)
        goals = self._goals(belief, results, seen, pool)
        worthwhile = _WORTHWHILE[self._problem.aim]
        if not belief.is_log(self._problem.objective):
            worthwhile *= float(np.nan_to_num(np.abs(seen[0])).max(initial=0.0))

        def rate(doubt: float, rows: Ints) -> Floats:
            forecast = belief.forecast(rows).widened(doubt)
            promises = np.array([promise(forecast, goal, worthwhile) for goal in goals])
            works = failures.log_chance(rows) - 1e3 * ~self._buildable(rows)
            price = _IMAGE_POWER * np.log1p(self._price(rows, mine))
            gain, chance = logsumexp(promises[:, 0], axis=0), promises[:, 1].max(axis=0)
            return np.asarray(np.array([gain - price, chance - price / 2]) + works)

        # Before stopping, look again as if less sure: physics can fit well and still be wrong.
        for doubt in (0.0, _SECOND_THOUGHTS):
            pool, (gain, chance) = candidates.climb(pool, partial(rate, doubt))
            if chance.max() >= np.log(_UNLIKELY):
                break
        enough = ok.sum() >= self._least_trials() or not self._buildable(pool).any()
        settled = bool(enough and chance.max() < np.log(_UNLIKELY) and not len(busy))
        return Proposal(pool[np.argsort(-gain, kind="stable")], settled)

    def _least_trials(self) -> int:
        """Fewer could not show that the prior is wrong."""
        varied = sum(size > 1 for size in self._space.shape)
        least = min(varied + 2, 12)
        return least if any(self._priors.values()) else max(2 * least, 12)

    def _ranked(self, results: Results) -> Ints:
        """The good trials: those within the limits by objective, then the nearest misses."""
        over = np.zeros(len(results))
        for limit in self._limits:
            over = np.fmax(over, excess(results.values(limit.figure), limit))
        order = np.lexsort((results.values(self._problem.objective), over))
        return np.compress(results.ok[order], order)

    def _goals(self, belief: Belief, results: Results, seen: Floats, pool: Ints) -> list[Goal]:
        """One, or for the whole front one for each of many deadlines."""
        bounds = []
        for limit in self._limits:
            # The verdict judges the interval's worst end, and leaves the margin unused.
            column, value = results.columns.get(limit.figure), limit.value
            if column and results.ok.any():
                widths = (column.low if limit.floor else column.high) / np.where(
                    column.value > 0, column.value, np.nan
                )
                value /= np.median(widths[widths > 0]) if (widths > 0).any() else 1.0
            value *= 1.0 if limit.floor or limit.is_period else 1 - self._problem.budget.margin
            figure = self._figures.index(limit.figure)
            bounds.append(
                Bound(figure, float(belief.scaled(limit.figure, value)), 1 - 2 * limit.floor)
            )
        expected = np.concatenate([seen, belief.forecast(pool[:300]).mean], axis=1)
        choices = [bounds]
        if self._front:
            others = [bound for bound in bounds if bound.figure != 1]
            slowest = expected[1, np.nanargmin(expected[0])]
            deadlines = np.linspace(np.nanmin(expected[1]), slowest + 0.05, _DEADLINES)
            choices += [[*others, Bound(1, float(deadline))] for deadline in deadlines]
        goals = []
        for choice in choices:
            kept = np.isfinite(seen[0])
            for bound in choice:
                kept &= bound.sign * (bound.value - seen[bound.figure]) >= -1e-9
            best = seen[0, kept].min() if kept.any() else np.nanmax(expected[0])
            goals.append(Goal(choice, float(best), bool(kept.any())))
        return goals

    def _buildable(self, codes: Ints) -> Mask:
        """What the compiler knows needs no trial: whether it builds, and whether it fits."""
        if self._tally is None:
            return np.ones(len(codes), dtype=bool)
        work = self._tally(self._space.batch(codes))
        fits = [
            work.totals[name] <= (self._problem.budget.ceiling(name) or np.inf) for name in _SIZES
        ]
        return np.asarray(np.all([work.obstacle < 0, *fits], axis=0))

    def _price(self, codes: Ints, mine: Ints) -> Floats:
        """In trials: an image that is on the board is free, and a built one only needs flashing."""
        problem = self._problem
        in_image = np.array([knob.name in problem.build_knobs for knob in self._space.knobs])
        images, built = (self._space.keys(rows * in_image) for rows in (codes, mine))
        shares = np.where(
            np.isin(images, built[-1:]), 0.0, np.where(np.isin(images, built), 0.25, 1)
        )
        return np.asarray(problem.image_cost * shares)
