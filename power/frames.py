"""Where frames start and end: from the marker pin, or else from the waveform."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from power.trace import Floats, Mask, Trace, hold

MAX_FRAMES = 2_000_000
_LEAST_RISE = 1.04
"""A smaller step than this may be a flickering last digit."""


@dataclass(frozen=True, eq=False)
class Frames:
    """Each whole frame's activity starts and ends at these times."""

    starts: Floats
    ends: Floats

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, which: slice | Mask) -> "Frames":
        return Frames(self.starts[which], self.ends[which])

    @property
    def lengths(self) -> Floats:
        return self.ends - self.starts


NO_FRAMES = Frames(np.empty(0), np.empty(0))


class Edges:
    """It collects the times at which a state changes, block by block."""

    def __init__(self) -> None:
        self.state = False
        self.count = 0
        self._began_high: bool | None = None
        self._times: list[Floats] = [np.empty(0)]

    def add(self, time: Floats, high: Mask) -> None:
        if not len(high):
            return
        if self._began_high is None:
            self._began_high = self.state = bool(high[0])
        changes = np.flatnonzero(np.diff(high, prepend=self.state))
        self.state = bool(high[-1])
        self.count += len(changes)
        if not self.too_many:
            self._times.append(time[changes])

    @property
    def too_many(self) -> bool:
        return self.count > 2 * MAX_FRAMES

    def frames(self) -> Frames:
        """Return the frames, without those that the capture's start or end cuts."""
        if self.too_many:
            return NO_FRAMES
        times = np.concatenate(self._times)[1 if self._began_high else 0 :]
        return Frames(times[:-1:2], times[1::2])


def _thresholds(levels: Floats) -> tuple[float, float] | None:
    """Return the levels at which a burst ends and starts, or None if there are not two kinds."""
    ordered = np.sort(levels).astype(float)
    if len(ordered) < 4:
        return None
    # Otsu's method: the split that leaves the least variance within its two sides.
    below = np.arange(1.0, len(ordered))
    sums = np.cumsum(ordered - ordered.mean())[:-1]
    split = int(np.argmax(sums**2 / (below * (len(ordered) - below)))) + 1
    idle, busy = ordered[:split], float(np.median(ordered[split:]))
    floor, lower_quartile, middle = np.quantile(idle, [0.02, 0.25, 0.5])
    noise = min(middle - lower_quartile, (lower_quartile - floor) / 2) / 0.67
    if busy < _LEAST_RISE * middle or busy - middle <= 5 * noise:
        return None
    # Close to the floor, so that an inference's quieter stages stay part of it.
    rise = min(floor + max(0.2 * (busy - floor), 8 * noise), (middle + busy) / 2 + noise)
    return float(floor + 0.7 * (rise - floor)), float(rise)


def _burst_edges(blocks: Iterable[Trace], fall: float, rise: float) -> Edges:
    edges = Edges()
    for block in blocks:
        above = block.signal > rise
        edges.add(block.time, hold(above, above | (block.signal < fall), edges.state))
    return edges


def waveform_edges(blocks: Iterable[Trace], levels: Floats, shortest: float) -> Edges:
    """Find the bursts. A lone event, such as power-on or a spike, may hide those that recur."""
    if not (limits := _thresholds(levels)):
        return Edges()
    edges = _burst_edges(blocks, *limits)
    if edges.count > 2 or (edges.frames().lengths >= shortest).any():
        return edges
    usual = max(levels[levels < limits[0]], levels[levels > limits[1]], key=len)
    finer = _burst_edges(blocks, *limits) if (limits := _thresholds(usual)) else edges
    found = without_glitches(finer.frames())
    recur = len(found) > 2 and alike(np.diff(found.starts), 0.1)
    return finer if recur and np.median(found.lengths) >= shortest else edges


def _typical(lengths: Floats) -> float:
    """Return the median by time, which neither many glitches nor one long pause can move."""
    ordered = np.sort(lengths)[: -1 if len(lengths) > 3 else None]
    return float(ordered[np.searchsorted(np.cumsum(ordered), ordered.sum() / 2)])


def without_glitches(bursts: Frames) -> Frames:
    """Join up brief dips, then leave out brief spikes."""
    if len(bursts) < 2:
        return bursts
    gaps = bursts.starts[1:] - bursts.ends[:-1]
    real = gaps > 0.1 * min(_typical(gaps), 3 * _typical(bursts.lengths))
    joined = Frames(bursts.starts[np.append(True, real)], bursts.ends[np.append(real, True)])
    return joined[joined.lengths > 0.2 * _typical(joined.lengths)]


def alike(values: Floats, share: float) -> bool:
    """Tell whether all but the extremes lie within a share of their median."""
    low, middle, high = np.quantile(values, [0.15, 0.5, 0.85], method="nearest")
    return bool(high - low <= share * middle)


def rounding_share(periods: Floats, step: float) -> float:
    """Return the share of a sample by which sampling can bias the mean length of bursts.

    Bursts in step with the samples all gain or lose the same part of one, and no scatter shows
    that. If they fall at q phases of a sample the bias is 1/q, and it fades as they slip.
    """
    if len(periods) < 2:
        return 1.0
    phases = np.arange(1, 9)
    turns = phases * periods.mean() / step
    # The period is known to one sample in the whole capture, so q slips prove nothing.
    slips = np.abs(turns - turns.round()) * len(periods) - phases
    return float(np.max(1 / (phases * np.maximum(slips, 1))))


def warm_up_count(frames: Frames) -> int:
    """Count the first frame, and those straight after it that are still clearly slow."""
    lengths = frames.lengths
    settled = lengths[len(lengths) // 2 :]
    slow = lengths[1 : len(lengths) // 3] > 1.02 * settled.max() + np.ptp(settled)
    return 1 + int(np.argmin(np.append(slow, False)))
