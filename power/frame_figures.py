"""The figures of a capture's frames, with intervals that allow for coarse and lost samples."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from power.frames import Frames, rounding_share
from power.integrals import integrate
from power.interval import Interval, ratio
from power.notice import Notice
from power.survey import Survey
from power.trace import Floats, Trace

SAMPLES_TO_RESOLVE = 5
_HARMLESS_LOSS = 0.01
"""A frame is left out once it has lost more than this share of its activity."""
_BELOW_THRESHOLD = 0.25
"""Without a marker, this share of a sample's activity can pass for idle at a burst's edges."""
_UNSEEN_EDGE = 0.4
"""Between two samples, a burst's edge may differ from the rest by this share of its power."""

_SPANS = 9
_SETTLING, _FIRST, _SECOND, _MIDDLE, _PENULTIMATE, _LAST, _AFTER, _SLEEP, _BEFORE = range(_SPANS)
"""A period has these spans: the meter's settling, the burst with two samples at each end set
apart, and a quarter, a half and a quarter of the pause."""
_ACTIVE = slice(_FIRST, _AFTER)


def _extreme_slack(survey: Survey, mean: float, share: float) -> float:
    """Return how far a mean could move if a share of the time had been at an extreme."""
    return share * max(survey.highest - mean, mean - survey.lowest)


def mean_of(survey: Survey, amounts: Floats, lengths: Floats, lost: Floats) -> Interval:
    mean = ratio(amounts, lengths - lost)
    doubt = (lost.sum() + survey.unplaced_time) / (lengths.sum() + survey.unplaced_time)
    if len(amounts) == 1:  # One span shows no scatter, so the range of the samples bounds it.
        doubt += math.sqrt(survey.step / lengths[0])
    return mean.widened(_extreme_slack(survey, mean.value, doubt))


def peak_of(peaks: Floats) -> Interval:
    highest = float(peaks.max())
    return Interval.around(highest, highest - float(np.quantile(peaks, 0.75)))


def _cuts(frames: Frames, pauses: Floats, settled: Floats, edge: Floats, step: float) -> Floats:
    """Return the times that part the spans, after a sample that may hide the first start."""
    times = np.empty(_SPANS * len(frames) + 2)
    times[0], times[-1] = frames.starts[0] - step, frames.ends[-1]
    cuts = times[1:-1].reshape(-1, _SPANS)
    cuts[:, _SETTLING] = frames.starts
    for span, samples in ((_FIRST, 0), (_SECOND, 1), (_MIDDLE, 2)):
        cuts[:, span] = frames.ends - settled + samples * edge
    for span, samples in ((_PENULTIMATE, 2), (_LAST, 1)):
        cuts[:, span] = frames.ends - samples * edge
    for span, share in ((_AFTER, 0.0), (_SLEEP, 0.25), (_BEFORE, 0.75)):
        cuts[:, span] = frames.ends + pauses * share
    return np.maximum.accumulate(times)


def _active_power(
    survey: Survey, amount: Floats, lost: Floats, settled: Floats, edge: Floats
) -> tuple[Interval, Floats, Floats]:
    """Return the active power, and each frame's with its edges mended and as they were read.

    A meter that averages mixes idle time into a burst's first and last sample, so these count as
    no lower than their neighbours. A burst may really start low, so the interval holds that too.
    """
    outer, inner = amount[:, [_FIRST, _LAST]], amount[:, [_SECOND, _PENULTIMATE]]
    seen = lost[:, [_FIRST, _LAST]] == 0
    read, gaps = amount[:, _ACTIVE].sum(axis=1), lost[:, _ACTIVE].sum(axis=1)
    mended = read + (np.maximum(inner - outer, 0) * seen).sum(axis=1)
    power = mean_of(survey, mended, settled, gaps).including(mean_of(survey, read, settled, gaps))
    # Each edge's level may weigh a sample too much or too little in the mean.
    levels = np.maximum(inner, outer).sum(axis=0) / edge.sum()
    slack = np.abs(levels - power.value).sum() * edge.sum() / settled.sum()
    # A surge at an edge shows in full only in the frames whose samples fall right.
    surge = np.quantile(np.maximum(outer - inner, 0), 0.9, axis=0).sum() / settled.mean()
    power = replace(power, high=power.high + float(surge))
    return power.widened(slack), mended / (settled - gaps), read / (settled - gaps)


def of_frames(
    blocks: Iterable[Trace],
    survey: Survey,
    frames: Frames,
    marked: bool,
    peak_window: float,
    warnings: list[Notice],
) -> dict[str, Any]:
    """Return the figures by their names in an Analysis."""
    assert survey.about is not None
    step, count, settling = survey.step, survey.about.inferences, survey.about.settling
    pauses = np.append(frames.starts[1:] - frames.ends[:-1], 0.0)
    settled = frames.lengths - np.minimum(settling, frames.lengths / 2)
    edge = np.minimum(step, settled / SAMPLES_TO_RESOLVE)
    spans = integrate(blocks, _cuts(frames, pauses, settled, edge, step), peak_window)
    amount, lost, peak = (
        array[1:].reshape(-1, _SPANS) for array in (spans.amount, spans.lost_time, spans.peak)
    )
    harmless = _HARMLESS_LOSS * frames.lengths
    sound = (lost[:, :_AFTER].sum(axis=1) <= harmless) & (spans.lost_time[:-1:_SPANS] <= harmless)
    whole = sound & (lost.sum(axis=1) <= harmless)
    whole[-1] = False
    if not sound.all():
        left_out = f"{np.sum(~sound)} of {len(frames)} frames lost samples and are left out"
        warnings.append(Notice("lost_samples", left_out))
    if not sound.any():
        return {}

    lengths, periods = frames.lengths[sound], (frames.lengths + pauses)[whole]
    rounding = rounding_share(periods, survey.mean_step) * step
    power, mended, read = _active_power(
        survey, amount[sound], lost[sound], settled[sound], edge[sound]
    )
    power = power.widened(_UNSEEN_EDGE * abs(power.value) * rounding / lengths.mean())
    # A marker times the burst. The waveform's edge samples are partly idle, so they count as read.
    energies = (mended if marked and count == 1 else read) * lengths / count
    unseen = (float(lost[sound, _ACTIVE].sum()) + survey.unplaced_time) / len(lengths)
    slack = max(rounding, _BELOW_THRESHOLD * step) * abs(power.value) + unseen * survey.highest
    as_read = ratio(read * lengths / count, slack=slack / count / 2)
    energy = ratio(energies, slack=slack / count).including(as_read)
    idle_time = 0.0
    if not marked:
        idle_time = float(np.mean((mended - read) * lengths)) / (power.value - survey.lowest)
        energy = replace(energy, low=energy.low - idle_time * max(survey.lowest, 0) / count)
    if count > 1:  # MLPerf scores the median window
        energy = replace(energy, value=float(np.clip(np.median(energies), energy.low, energy.high)))
    latency, highest = ratio(lengths / count, slack=step / count), peak_of(peak.max(axis=1)[sound])
    if len(lengths) == 1:
        highest = highest.widened(power.high - power.value)
        energy = energy.widened((power.high - power.value) * latency.value)
    figures: dict[str, Any] = {
        "frames": frames[sound],
        "active_power": power,
        "energy": energy,
        "latency": replace(latency, low=latency.low - min(idle_time, step) / count),
        "peak_power": highest,
    }
    if count == 1:
        figures["worst_latency"] = Interval.around(lengths.max(), step)
    if whole.any() and count == 1:
        figures["period"] = ratio(periods, slack=step / len(periods))
        average = mean_of(survey, amount.sum(axis=1)[whole], periods, lost.sum(axis=1)[whole])
        rise = max(power.value - survey.lowest, 0.0)
        figures["rounding"] = slack = float(rise * rounding / periods.mean())
        figures["average_power"] = average.widened(slack)
        if np.median(pauses[whole]) >= max(SAMPLES_TO_RESOLVE * step, 4 * settling):
            asleep, gaps = amount[whole, _SLEEP], lost[whole, _SLEEP]
            sleep = ratio(asleep, pauses[whole] / 2 - gaps)
            figures["sleep_power"] = (
                sleep if len(asleep) > 1 else mean_of(survey, asleep, pauses[whole] / 2, gaps)
            )
    return figures
