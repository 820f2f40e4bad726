"""The power figures of a run of frames, from the trace that the meter took meanwhile."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from power.analysis import Analysis, analyze
from power.errors import MeasurementError
from power.frames import Edges
from power.interval import Interval
from power.meters.meter import Meter
from power.provenance import Provenance
from power.quantities import show
from power.trace import Trace
from targets.bench.board import Plan
from targets.result import Figure
from targets.trial.report import Report, Timing

_analyze = partial(analyze, allowed_loss=1.0)  # the meter has applied the study's own limit
_FIGURES = ("average_power", "active_power", "sleep_power", "peak_power", "energy")
_SAMPLES_TO_RESOLVE = 5
_FEWEST_SAMPLES = 10
_TIMER_TOLERANCE = 0.03
ASSUMED_ACCURACY = 0.05
"""Of a meter whose accuracy neither its driver nor the study states."""
_UNSTATED = (
    f"the meter's accuracy is assumed to be {ASSUMED_ACCURACY:.0%}; meter.accuracy states it"
)


@dataclass(frozen=True)
class Watts:
    """The intervals do not yet allow for the meter's accuracy."""

    analysis: Analysis
    intervals: dict[str, Interval]
    inference: Timing | None = None
    """As the marker shows it."""
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(cls, analysis: Analysis, names: Iterable[str] = _FIGURES) -> "Watts":
        intervals = {name: found for name in names if (found := getattr(analysis, name))}
        if any(found.high <= 0 for name, found in intervals.items() if name != "sleep_power"):
            raise MeasurementError("the meter reads no current; check that the board is fed by it")
        unstated = [_UNSTATED] if analysis.accuracy is None else []
        return cls(analysis, intervals, None, (*analysis.warnings, *unstated))

    @property
    def scatter(self) -> float:
        """The half width of the power's interval, as a share of it."""
        found = self.intervals.get("average_power") or self.intervals.get("active_power")
        return (found.high - found.low) / 2 / found.value if found and found.value else 0.0

    def figures(self, provenance: Provenance) -> dict[str, Figure]:
        """A meter within `a` of the truth reads between truth * (1 - a) and truth * (1 + a)."""
        a = ASSUMED_ACCURACY if self.analysis.accuracy is None else self.analysis.accuracy
        figures = {}
        for name, found in self.intervals.items():
            slack = _locking_slack(self.analysis) if name == "average_power" else 0.0
            low, high = max(found.low - slack, 0.0), found.high + slack
            figures[name] = Figure(found.value, low / (1 + a), high / (1 - a), provenance)
        return figures


def _locking_slack(analysis: Analysis) -> float:
    """Frames in step with the samples all gain or lose the same part of one.

    No scatter shows that. It averages out as they slip against each other.
    """
    period, active, duration = analysis.period, analysis.active_power, analysis.duration
    if not (period and active and duration):
        return 0.0
    step = duration / (analysis.samples + analysis.lost_samples)
    slip = abs(period.value / step - round(period.value / step)) * len(analysis.frames)
    return active.value * step / period.value / max(slip, 1.0)


def abandon(meter: Meter) -> None:
    """Stop a capture that is no longer wanted."""
    with suppress(MeasurementError):
        meter.stop()


def _step(trace: Trace) -> float:
    return float(np.median(np.diff(trace.time)))


def _edges(trace: Trace) -> int:
    return 0 if trace.marker is None else int(np.count_nonzero(np.diff(trace.marker)))


def shows_frames(trace: Trace, report: Report, period: float | None) -> bool:
    """Whether the marker moves, and both its pulses and its pauses are long enough to count."""
    inference, latency = report.times.get("inference", report.latency), report.latency
    if inference is None or latency is None:
        return _edges(trace) > 0
    pause = max(period or 0.0, latency.mean) - inference.longest
    return _edges(trace) > 0 and min(inference.mean, pause) >= _SAMPLES_TO_RESOLVE * _step(trace)


def warm_up_pulses(trace: Trace, plan: Plan, inference: float | None) -> int | None:
    """How many of the marker's pulses are warm-up. None if measured frames ran into each other.

    A frame that overruns its period leaves no pause to see, so it shares a pulse with the next.
    """
    edges = Edges()
    edges.add(trace.time, np.zeros(0, bool) if trace.marker is None else trace.marker)
    lengths, expected = edges.frames().lengths, plan.warmup + plan.frames
    if len(lengths) in (0, expected):
        return plan.warmup
    usual = inference or float(np.median(lengths))
    if len(lengths) < expected and lengths.max() > 1.9 * usual:
        shared = np.flatnonzero(lengths > 1.5 * usual)
        return len(lengths) - plan.frames if shared[-1] < len(lengths) - plan.frames else None
    raise MeasurementError(f"the marker pin shows {len(lengths)} frames, but {expected} were run")


def of_marked_frames(trace: Trace, warm_up: int, peak_window: float) -> Watts | None:
    """None if there are too few frames yet."""
    analysis = _analyze(trace, warm_up=warm_up, peak_window=peak_window)
    if not (analysis.latency and analysis.worst_latency and analysis.period):
        return None
    seen = Timing(
        analysis.latency.value, analysis.worst_latency.value, len(analysis.frames), _step(trace)
    )
    return replace(Watts.of(analysis), inference=seen)


def of_pulsed_window(trace: Trace, inferences: int, peak_window: float) -> Watts:
    """MLPerf's energy mode: the pin falls once before the inferences and once after them."""
    pin = np.zeros(0, bool) if trace.marker is None else trace.marker
    falls = np.flatnonzero(pin[:-1] & ~pin[1:])
    if len(falls) == 1 and not pin[0]:  # from a meter that marks the time between two falls
        falls = np.flatnonzero(np.diff(pin))
    if len(falls) != 2:
        raise MeasurementError(
            f"the firmware is in energy mode, but its timestamp pin fell {len(falls)} times, not "
            "twice; wire it to the meter's marker input, and hold it low for two samples or more"
        )
    window = trace.part(int(falls[0]) + 1, int(falls[1]) + 1)
    seconds, tick = float(window.time[-1] - window.time[0]), _step(trace)
    timing = Timing(seconds / inferences, None, inferences, tick / inferences)
    return replace(of_steady_work(window, timing, peak_window, timing.mean), inference=timing)


def of_whole(trace: Trace, peak_window: float, period: float | None = None) -> Watts:
    """The mean and the peak, whatever the waveform looks like."""
    whole = _analyze(
        replace(trace, marker=None), warm_up=len(trace), peak_window=peak_window, period=period
    )
    kept = tuple(text for text in whole.warnings if "frame" not in text and "burst" not in text)
    return replace(Watts.of(whole, ("average_power", "peak_power")), warnings=kept)


def of_steady_work(
    trace: Trace, inference: Timing, peak_window: float, period: float | None = None
) -> Watts:
    """A trace that is all inference."""
    watts, time = of_whole(trace, peak_window, period), inference.mean_figure("measured")
    active = watts.intervals.get("average_power")
    if active is None:
        return watts
    energy = Interval(active.value * time.value, active.low * time.low, active.high * time.high)
    return replace(watts, intervals=watts.intervals | {"active_power": active, "energy": energy})


def surely_busy(
    trace: Trace, busy: float, elapsed: float, unit: float, lead: float = 0.0
) -> Trace | None:
    """Whole `unit`s of time that lie within a job of `busy` seconds, wherever it fell.

    The job began at least `lead` seconds after the trace, and was over within `elapsed` seconds.
    None if too little is sure.
    """
    start = float(trace.time[0]) + max(elapsed - busy, lead)
    units = (min(float(trace.time[0]) + lead + busy, float(trace.time[-1])) - start) // unit
    part = trace.between(start, start + max(units, 0) * unit)
    return part if units >= 2 and len(part) >= _FEWEST_SAMPLES else None


def of_unmarked_frames(
    trace: Trace, report: Report, plan: Plan, elapsed: float, peak_window: float
) -> Watts | None:
    """Without a usable marker, from the part of the trace in which frames were surely running."""
    latency = report.latency
    if latency is None:
        raise MeasurementError("no latency: none was reported, and the marker pin does not move")
    each = max(plan.period or 0.0, latency.mean)
    busy = (plan.frames - 1) * each + latency.mean
    part = surely_busy(trace, busy, elapsed, each, lead=plan.warmup * each)
    if part is None:
        return None
    inference = report.times.get("inference", latency)
    if inference.mean > 0.95 * each:
        return of_steady_work(part, inference, peak_window, each)
    part = replace(part, marker=None) if _edges(trace) else part
    return Watts.of(_analyze(part, warm_up=0, peak_window=peak_window, period=each))


def reconciled(report: Report, seen: Timing | None) -> Report:
    """The marker fills in what the board does not say, and overrules a timer that reads short."""
    said = report.times.get("inference")
    if seen is None:
        return report
    if said is None or (said.worst is None and _agree(said, seen)):
        return replace(report, times={**report.times, "inference": seen})
    if _agree(said, seen):
        return report
    warning = (
        f"the board times an inference at {show(said.mean, 'time')}, but the marker is high for "
        f"{show(seen.mean, 'time')}, and the longer is used; check the timer's rate and the marker"
    )
    times = {name: timing for name, timing in report.times.items() if name != "latency"}
    longer = times | {"inference": seen} if seen.mean > said.mean else report.times
    return replace(report, times=longer, warnings=(*report.warnings, warning))


def _agree(said: Timing, seen: Timing) -> bool:
    slack = _TIMER_TOLERANCE * seen.mean + seen.resolution + said.resolution
    return abs(said.mean - seen.mean) <= slack
