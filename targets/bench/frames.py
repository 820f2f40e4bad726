"""Finds a board's frames in the trace that the meter took meanwhile, and their power."""

from dataclasses import replace

import numpy as np

from power.errors import MeasurementError
from power.frames import Edges
from power.notice import Notice
from power.quantities import show
from power.trace import Trace
from targets.bench.board import Schedule
from targets.trial.report import Report, Timing
from targets.trial.watts import Watts, analyze_kept, of_steady_work, surely_busy

_SAMPLES_TO_RESOLVE = 5
_TIMER_TOLERANCE = 0.03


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


def warm_up_pulses(trace: Trace, plan: Schedule, inference: float | None) -> int | None:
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
    analysis = analyze_kept(trace, warm_up=warm_up, peak_window=peak_window)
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


def of_unmarked_frames(
    trace: Trace, report: Report, plan: Schedule, elapsed: float, peak_window: float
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
    return Watts.of(analyze_kept(part, warm_up=0, peak_window=peak_window, period=each))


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
    return replace(
        report, times=longer, notices=(*report.notices, Notice("timer_disagrees", warning))
    )


def _agree(said: Timing, seen: Timing) -> bool:
    slack = _TIMER_TOLERANCE * seen.mean + seen.resolution + said.resolution
    return abs(said.mean - seen.mean) <= slack
