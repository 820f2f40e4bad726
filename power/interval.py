"""A figure with the range that it is 95 % sure to lie in."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtrit

from power.trace import Floats

_BATCHES = 20


@dataclass(frozen=True)
class Interval:
    """It covers scatter, timing and lost samples. The meter's accuracy is not in it."""

    value: float
    low: float
    high: float

    @classmethod
    def around(cls, value: float, spread: float) -> Self:
        return cls(float(value), float(value - spread), float(value + spread))

    def widened(self, slack: float) -> Self:
        return type(self)(self.value, float(self.low - slack), float(self.high + slack))

    def including(self, other: "Interval") -> Self:
        return type(self)(self.value, min(self.low, other.low), max(self.high, other.high))


def ratio(amounts: Floats, weights: Floats | None = None, slack: float = 0.0) -> Interval:
    """Divide the sum of `amounts` by that of `weights`, or by their count, give or take `slack`.

    Neighbouring frames are alike when a board heats, so the scatter is taken between batches.
    """
    weights = np.ones(len(amounts)) if weights is None else weights
    value = amounts.sum() / weights.sum()
    count = min(len(amounts), _BATCHES)
    if count < 2:
        return Interval.around(value, slack)
    firsts = np.arange(count) * len(amounts) // count
    residuals = np.add.reduceat(amounts - value * weights, firsts)
    error = residuals.std(ddof=1) * math.sqrt(count) / weights.sum()
    return Interval.around(value, stdtrit(count - 1, 0.975) * error + slack)
