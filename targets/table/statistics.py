"""Makes one value and one interval of the statistics that a table gives of a figure."""

import numpy as np

from targets.figures import is_signed, kind_of
from targets.knobs import Floats, Ints
from targets.result import Column

Statistics = dict[str, Floats]
"""A plain column is under the empty name. `spread` is what follows a ±."""
WIDTHS = ("sd", "spread", "low", "high")
_DEVIATIONS = 3
"""The worst frame may be so many standard deviations above the mean."""


def typical(given: Statistics, ranks: Ints, jitter: float) -> Column:
    """Return a time as it is on average, which is what relates energy to power."""
    value = np.full(len(ranks), np.nan)
    for name in sorted(given.keys() - {*WIDTHS}, key=lambda s: (s != "mean", s == "max", s)):
        value = np.where(np.isnan(value), given[name], value)
    low, high = _ends(value, given)
    return Column(value, np.where(value == given.get("max"), low / (1 + jitter), low), high, ranks)


def judged(name: str, given: Statistics, ranks: Ints, jitter: float) -> Column:
    """Return a figure's worst statistic, in an interval that holds its spread."""
    kind, unknown = kind_of(name), np.full(len(ranks), np.nan)
    levels = {statistic: given[statistic] for statistic in given.keys() - {*WIDTHS}}
    value = (np.fmin if kind.better == "more" else np.fmax).reduce([unknown, *levels.values()])
    (low, high), deviation = _ends(value, given), given.get("sd", unknown)
    if kind.source != "timer":
        low, high = np.fmin(low, value - 2 * deviation), np.fmax(high, value + 2 * deviation)
        return Column(value, low if is_signed(name) else np.maximum(low, 0.0), high, ranks)
    # The deadline is for the worst frame, which a mean or a percentile does not bound.
    usual = np.fmax.reduce([unknown, *(levels[s] for s in levels.keys() - {"", "max"})])
    has_spread = (given.get("spread", unknown) > 0) & ~np.isnan(usual)
    deviation = np.fmax(deviation, np.where(has_spread, given.get("spread", unknown), np.nan))
    reach = np.fmax(typical(given, ranks, jitter).value, usual) + _DEVIATIONS * deviation
    reach = np.where(np.isnan(reach), usual * (1 + jitter), reach)
    is_bounded = np.fmax(given.get("max", unknown), given.get("high", unknown)) >= value
    return Column(value, low, np.where(is_bounded, high, np.fmax(high, reach)), ranks)


def _ends(value: Floats, given: Statistics) -> tuple[Floats, Floats]:
    spread = np.nan_to_num(given.get("spread", 0.0))
    low = np.minimum(value, np.fmin(value - spread, given.get("low", np.nan)))
    return low, np.maximum(value, np.fmax(value + spread, given.get("high", np.nan)))
