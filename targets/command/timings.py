"""What one run of a benchmark says, and whether its times drift."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from power.notice import Notice
from power.quantities import show
from targets.trial.report import Report

_RISE, _FALL = 0.05, 0.25
"""The least shares that are told. A small fall is only caches filling."""
_FEWEST = 8
_BLOCKS = 60
_SURE = 3.3
"""In standard deviations of Mann and Kendall's statistic: by chance, once in a thousand runs."""


@dataclass(frozen=True)
class Printed:
    report: Report
    busy: float | None = None
    """For how long inferences ran without a pause, if that is known."""
    alarms: tuple[Notice, ...] = ()
    """Bad news among its lines, and lines that were not read."""


def drift_warning(first: float, last: float) -> Notice:
    cause = "is the chip heating?" if last > first else "is it still warming up?"
    return Notice(
        "drift",
        f"latency drifts during the run, from {show(first, 'time')} to {show(last, 'time')} "
        f"({last / first - 1:+.0%}); {cause}",
    )


def drift_of(seconds: Sequence[float]) -> tuple[Notice, ...]:
    """A warning if the times trend one way, and end well apart from where they began."""
    if len(seconds) < _FEWEST:
        return ()
    blocks = np.array_split(np.array(seconds), min(len(seconds), _BLOCKS))
    levels = np.array([np.median(block) for block in blocks])
    count = len(levels)
    trend = np.triu(np.sign(levels[None, :] - levels[:, None])).sum()
    deviation = np.sqrt(count * (count - 1) * (2 * count + 5) / 18)
    start, end = levels[: count // 4], levels[-(count // 4) :]
    first, last = float(np.median(start)), float(np.median(end))
    scatter = float(np.median(np.abs(np.diff(levels))))
    apart = first > 0 and abs(last - first) > max(
        (_RISE if last > first else _FALL) * first, 3 * scatter
    )
    return (drift_warning(first, last),) if apart and abs(trend) > _SURE * deviation else ()
