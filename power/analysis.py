"""From a capture to its figures."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from power import frames as framing
from power.frames import NO_FRAMES, Edges, Frames
from power.integrals import integrate
from power.interval import Interval, ratio
from power.notice import Notice
from power.provenance import Provenance
from power.quantities import show
from power.survey import ALLOWED_LOSS, Survey
from power.trace import Capture, Floats, Trace, blocks_of

_SAMPLES_TO_RESOLVE = 5
_HARMLESS_LOSS = 0.01
"""A frame is left out once it has lost more than this share of its activity."""
POWER_FIGURES = ("average_power", "active_power", "sleep_power", "peak_power", "energy")


@dataclass(frozen=True, eq=False)
class Analysis:
    """The figures are in SI. What the capture cannot tell is None, and `warnings` says why."""

    source: str
    provenance: Provenance
    samples: int
    lost_samples: int
    duration: float | None
    mean_current: float | None
    """It is the mean over the whole capture."""
    accuracy: float | None
    """The meter's stated accuracy is in no interval."""
    warnings: tuple[str, ...]
    frames: Frames = NO_FRAMES
    """The figures rest on these, which are neither warm-up nor short of samples."""
    frames_found: int = 0
    from_marker: bool = False
    average_power: Interval | None = None
    """It is taken over whole periods, or over the whole capture if it has none."""
    active_power: Interval | None = None
    sleep_power: Interval | None = None
    """It is taken in the middle half of each pause, clear of settling and wake-up."""
    peak_power: Interval | None = None
    energy: Interval | None = None
    latency: Interval | None = None
    """It is the mean time for which the marker is high or the burst lasts."""
    worst_latency: Interval | None = None
    period: Interval | None = None


def analyze(
    capture: Trace | Capture,
    *,
    warm_up: int | None = None,
    peak_window: float = 100e-6,
    period: float | None = None,
    allowed_loss: float = ALLOWED_LOSS,
) -> Analysis:
    """Work out the figures of a capture, in memory that does not grow with its samples.

    `warm_up` frames are dropped: by default the first, and any slow ones straight after it.
    A known `period` exposes a meter so slow that the bursts it shows are aliases.
    """
    blocks = blocks_of(capture)
    survey, marker = Survey(), Edges()
    for block in blocks:
        survey.add(block)
        if block.marker is not None:
            marker.add(block.time, block.marker)
    survey.refuse_loss(allowed_loss, "choose a part without gaps, or raise --allowed-loss")
    about = survey.about
    assert about is not None
    warnings = [
        *(Notice.of(text, "meter_warning") for text in about.warnings),
        *_doubts(survey, about),
    ]

    found = NO_FRAMES
    if about.clock == "device":
        found = _find_frames(blocks, survey, marker, period, warnings)
    if warm_up is None:
        warm_up = framing.warm_up_count(found) if len(found) > 2 and about.inferences == 1 else 0
    figures: dict[str, Any] = {}
    if len(found) > warm_up:
        figures = _of_frames(blocks, survey, found[warm_up:], peak_window, warnings)
    elif len(found):
        warnings.append(
            Notice("no_frames", f"all {len(found)} frames are warm-up; capture for longer")
        )
    if "average_power" not in figures or not (marker.count or _fill(found, survey, period)):
        figures |= _of_whole(blocks, survey, peak_window, period)
    if not survey.step * 0.999 <= peak_window <= survey.duration or about.clock != "device":
        del figures["peak_power"]
    if about.power is None:
        figures = {name: value for name, value in figures.items() if name not in POWER_FIGURES}
    current = survey.charge / (survey.duration - survey.gap_time)
    return Analysis(
        source=about.source,
        provenance=about.provenance,
        samples=survey.samples,
        lost_samples=survey.lost_samples,
        duration=None if about.clock == "none" else survey.duration,
        mean_current=None if math.isnan(current) else current,
        accuracy=about.accuracy,
        warnings=tuple(warnings),
        frames_found=len(found),
        from_marker=bool(marker.count and len(found)),
        **figures,
    )


def _doubts(survey: Survey, about: Trace) -> Iterable[Notice]:
    if about.power is None:
        unknown = "the supply voltage is unknown, and so are power and energy; give --voltage"
        yield Notice("no_voltage", unknown)
    if survey.lost_samples:
        lost = f"{survey.lost_samples:,} samples were lost ({show(survey.lost_share, 'share', 2)})"
        yield Notice("lost_samples", f"{lost}; the intervals allow for them")
    if about.clock == "host":
        untimed = "the meter does not time its samples, so only the average is given"
        yield Notice("no_time_base", untimed)
    if about.unplaced_loss:
        unplaced = "only the clock shows some of the loss, so one frame or period may read short"
        yield Notice("lost_samples", unplaced)
    if survey.highest <= 0 or survey.charge < 0:
        check = "check the wiring and the meter's calibration"
        yield Notice("no_current", f"the readings are zero or negative; {check}")


def _find_frames(
    blocks: Iterable[Trace],
    survey: Survey,
    edges: Edges,
    period: float | None,
    warnings: list[Notice],
) -> Frames:
    marked = edges.count > 0
    if not marked:
        if survey.about is not None and survey.about.marker is not None:
            state = "high" if edges.state else "low"
            warnings.append(
                Notice(
                    "no_marker", f"no marker: the pin is always {state}, so the waveform is used"
                )
            )
        if levels := framing.thresholds(survey.levels):
            edges = framing.burst_edges(blocks, *levels)
    found = edges.frames() if marked else framing.without_glitches(edges.frames())
    step = show(survey.step, "time", 3)
    shortest = min(float(np.median(found.lengths)) if len(found) else math.inf, period or math.inf)
    if edges.too_many:
        problem = f"there are over {framing.MAX_FRAMES:,} frames (choose a part of the capture)"
    elif shortest < _SAMPLES_TO_RESOLVE * survey.step * 0.999:
        problem = f"the meter is too slow to resolve the bursts, at one sample in {step}"
    elif not len(found):
        problem = f"no whole frame shows (at one sample in {step}, short ones would not)"
    elif not marked and not framing.alike(found.lengths, 0.5):
        problem = "the bursts differ too much to be frames (use a marker pin)"
    else:
        if not marked and len(found) < 3:
            doubt = "each burst is taken for an inference, but too few show to be sure"
            warnings.append(Notice("few_frames", doubt))
        return found
    warnings.append(Notice("no_frames", f"{problem}: only the average is given"))
    return NO_FRAMES


def _fill(bursts: Frames, survey: Survey, period: float | None) -> bool:
    """Tell whether bursts are regular, and span enough of the capture to stand for its average."""
    periods = np.diff(bursts.starts)
    usual = float(np.median(periods))
    if period:
        return abs(usual / period - 1) < 0.05
    return framing.alike(periods, 0.1) and survey.duration - periods.sum() < 2.5 * usual


def _loss_slack(survey: Survey, mean: float, share: float) -> float:
    """Return how far a mean could move if the unseen share of the time had been at an extreme."""
    return share * max(survey.highest - mean, mean - survey.lowest)


def _mean(survey: Survey, amounts: Floats, lengths: Floats, lost: Floats) -> Interval:
    mean = ratio(amounts, lengths - lost)
    unseen = (lost.sum() + survey.unplaced_time) / (lengths.sum() + survey.unplaced_time)
    return Interval.around(
        mean.value, mean.high - mean.value + _loss_slack(survey, mean.value, unseen)
    )


def _peak(peaks: Floats) -> Interval:
    highest = float(peaks.max())
    return Interval.around(highest, highest - float(np.quantile(peaks, 0.75)))


def _of_whole(
    blocks: Iterable[Trace], survey: Survey, peak_window: float, period: float | None
) -> dict[str, Any]:
    times = np.linspace(survey.start, survey.end, min(survey.samples, 20) + 1)
    if period and (periods := int((survey.duration + survey.step) / period)) >= 2:
        # Batches of whole periods, so that the waveform itself does not pass for scatter.
        counts = np.linspace(0, periods, min(periods, survey.samples, 20) + 1).round()
        times = np.minimum(survey.start + period * counts, survey.end)
    spans = integrate(blocks, times, peak_window)
    average = _mean(survey, spans.amount, np.diff(times), spans.lost_time)
    return {"average_power": average, "peak_power": _peak(spans.peak)}


_SETTLING, _ACTIVE, _AFTER, _SLEEP, _BEFORE = range(5)
"""Of these spans of a period, the last three are a quarter, a half and a quarter of its pause."""


def _cuts(frames: Frames, pauses: Floats, settling: float, step: float) -> Floats:
    """Return the times that part the spans, after a sample that may hide the first start."""
    times = np.empty(5 * len(frames) + 2)
    times[0], times[-1] = frames.starts[0] - step, frames.ends[-1]
    cuts = times[1:-1].reshape(-1, 5)
    cuts[:, _SETTLING] = frames.starts
    cuts[:, _ACTIVE] = frames.starts + np.minimum(settling, frames.lengths / 2)
    for span, share in ((_AFTER, 0.0), (_SLEEP, 0.25), (_BEFORE, 0.75)):
        cuts[:, span] = frames.ends + pauses * share
    return times


def _of_frames(
    blocks: Iterable[Trace],
    survey: Survey,
    frames: Frames,
    peak_window: float,
    warnings: list[Notice],
) -> dict[str, Any]:
    assert survey.about is not None
    step, count, settling = survey.step, survey.about.inferences, survey.about.settling
    pauses = np.append(frames.starts[1:] - frames.ends[:-1], 0.0)
    spans = integrate(blocks, _cuts(frames, pauses, settling, step), peak_window)
    amount, lost, peak = (a[1:].reshape(-1, 5) for a in (spans.amount, spans.lost_time, spans.peak))
    harmless = _HARMLESS_LOSS * frames.lengths
    sound = (lost[:, :_AFTER].sum(axis=1) <= harmless) & (spans.lost_time[:-1:5] <= harmless)
    whole = sound & (lost.sum(axis=1) <= harmless)
    whole[-1] = False
    if not sound.all():
        left_out = f"{np.sum(~sound)} of {len(frames)} frames lost samples and are left out"
        warnings.append(Notice("lost_samples", left_out))
    if not sound.any():
        return {}

    lengths, active, gaps = frames.lengths[sound], amount[sound, _ACTIVE], lost[sound, _ACTIVE]
    settled = lengths - np.minimum(settling, lengths / 2)
    power = _mean(survey, active, settled, gaps)
    energies = active / (settled - gaps) * lengths / count
    unseen = (float(gaps.sum()) + survey.unplaced_time) / len(lengths)
    energy = ratio(energies, slack=(step * abs(power.value) + unseen * survey.highest) / count)
    if count > 1:  # MLPerf scores the median window
        energy = replace(energy, value=float(np.clip(np.median(energies), energy.low, energy.high)))
    figures = {
        "frames": frames[sound],
        "active_power": power,
        "energy": energy,
        "latency": ratio(lengths / count, slack=step / count),
        "peak_power": _peak(peak.max(axis=1)[sound]),
    }
    if count == 1:
        figures["worst_latency"] = Interval.around(lengths.max(), step)
    if whole.any() and count == 1:
        periods, pauses = (frames.lengths + pauses)[whole], pauses[whole]
        figures["period"] = ratio(periods, slack=step / len(periods))
        figures["average_power"] = _mean(
            survey, amount.sum(axis=1)[whole], periods, lost.sum(axis=1)[whole]
        )
        if np.median(pauses) >= max(_SAMPLES_TO_RESOLVE * step, 4 * settling):
            figures["sleep_power"] = ratio(amount[whole, _SLEEP], pauses / 2 - lost[whole, _SLEEP])
    return figures
