"""How repeats of a figure become one, for benches, commands and tables alike."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from targets.figures import is_signed, kind_of
from targets.knobs import Floats, Ints
from targets.result import Column, Figure

JITTER = 0.2
"""Where only a mean time is known, the worst frame is taken to be up to this share longer."""


def pool(figure: str, column: Column, groups: Ints, count: int) -> Column:
    """Return one row for each of `count` groups of rows. Blanks take no part.

    - `worst`: the worst value and the worst of each end, since one late frame is a miss.
    - `mean`: the mean, with Student's two-sided 95 % interval added to the readings' own. Repeats
      share the meter's gain error, so their scatter can only widen it.
    - `range`: the mean, in an interval that holds every reading. A metric may be an accuracy or a
      temperature, so nothing says which end is the bad one.
    """
    kind, known = kind_of(figure), ~np.isnan(column.value)
    groups, column = groups[known], column.take(known)
    repeats = np.bincount(groups, minlength=count)

    def extreme(pick: np.ufunc, numbers: Floats) -> Floats:
        found = np.full(count, np.nan)
        pick.at(found, groups, numbers)
        return found

    def mean(numbers: Floats) -> Floats:
        return np.asarray(np.bincount(groups, numbers, count) / np.where(repeats, repeats, np.nan))

    rank = np.zeros(count, dtype=np.uint8)
    np.maximum.at(rank, groups, column.provenance)
    if kind.pooling == "worst":
        worst = np.fmin if kind.better == "more" else np.fmax
        value, low, high = (extreme(worst, end) for end in (column.value, column.low, column.high))
        return Column(value, low, high, rank)
    value = mean(column.value)
    if kind.pooling == "range":
        return Column(value, extreme(np.fmin, column.low), extreme(np.fmax, column.high), rank)
    from scipy.special import stdtrit  # scipy is slow to import, and few tables have repeats.

    freedom = np.maximum(repeats - 1, 1)
    error = np.sqrt(mean((column.value - value[groups]) ** 2) / freedom)
    scatter = stdtrit(np.arange(1, freedom.max() + 1), 0.975)[freedom - 1] * error
    # Readings that agree within their own intervals have bounded their scatter already.
    agree = extreme(np.fmax, column.low) <= extreme(np.fmin, column.high)
    spread = extreme(np.fmax, column.value) - extreme(np.fmin, column.value)
    scatter = np.where(agree, np.minimum(scatter, spread), scatter)
    floor = -np.inf if is_signed(figure) else np.minimum(value, 0.0)
    low = np.maximum(mean(column.low) - scatter, floor)
    return Column(value, low, mean(column.high) + scatter, rank)


def with_bad_news(figure: str, settled: Figure, others: Sequence[Figure]) -> Figure:
    """Let readings that are too rough to be pooled count, but only where they are worse."""
    if kind_of(figure).pooling == "mean":
        return replace(settled, high=max([settled.high, *(other.value for other in others)]))
    if kind_of(figure).pooling == "range":
        whole = pooled(figure, [settled, *others])
        return replace(settled, low=whole.low, high=whole.high)
    # A short run's small allowance for frames that it did not see is covered by the longer one.
    seen = [o if o.high > 1.1 * o.value else replace(o, high=o.value) for o in others]
    return replace(pooled(figure, [settled, *seen]), provenance=settled.provenance)


def pooled(figure: str, repeats: Sequence[Figure]) -> Figure:
    """Pool the repeats of one configuration."""
    if len(repeats) == 1:
        return repeats[0]
    found = pool(figure, Column.of_figures(repeats), np.zeros(len(repeats), dtype=int), 1).figure(0)
    assert found is not None
    return found
