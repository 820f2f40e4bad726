"""The rate and the accuracy that Nordic states for the PPK2, live or in a saved capture."""

import numpy as np

from power.trace import Floats

RATE = 100_000
ACCURACY = 0.10
_TOP_RANGE_FROM, _TOP_RANGE_ACCURACY = 0.05, 0.15


def accuracy_at(current: Floats) -> float:
    """Return the accuracy of the ranges that carried the charge."""
    current = np.abs(np.nan_to_num(current))
    in_top_range = current[current > _TOP_RANGE_FROM].sum() / (current.sum() or 1.0)
    return round(float(np.interp(in_top_range, [0, 1], [ACCURACY, _TOP_RANGE_ACCURACY])), 3)
