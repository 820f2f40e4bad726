"""Finds a board's frames in the trace that the meter took meanwhile, and their power."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from power.errors import MeasurementError
from power.frame_figures import SAMPLES_TO_RESOLVE
from power.frames import Edges, Frames
from power.interval import Interval
from power.notice import Notice
from power.quantities import show
from power.trace import Trace
from targets.bench.board import Schedule
from targets.bench.rhythm import Rhythm, can_show_bursts, find_bursts
from targets.evidence import Evidence
from targets.trial.liveness import against_idle, differ, refuse_stuck
from targets.trial.report import Report, Timing
from targets.trial.watts import Watts, analyze_kept, of_steady_work, of_whole, surely_busy

_TIMER_TOLERANCE = 0.03
_BURST_TOLERANCE = 0.1
"""A burst also holds going to sleep, which is no part of the latency."""


@dataclass(frozen=True)
class Seen:
    """What the meter saw of one run."""

    watts: Watts
    frames: Evidence
    inference: Timing | None = None
    """This is known only from the marker."""
    rhythm: Rhythm | None = None
    longest_burst: float = 0.0
    """Some frame surely kept the chip busy for so long."""


@dataclass(frozen=True)
class Metered:
    """One run of frames, with the trace that covers it."""

    trace: Trace
    report: Report
    schedule: Schedule
    lead: float
    elapsed: float
    """The run began no sooner than `lead` after the trace, and was over by `elapsed`."""
    peak_window: float
    idle: Callable[[], Trace | None]
    """This captures the idle board, if it can be idle."""

    @property
    def step(self) -> float:
        return float(np.median(np.diff(self.trace.time)))

    @property
    def pulses(self) -> Frames:
        edges = Edges()
        if self.trace.marker is not None:
            edges.add(self.trace.time, self.trace.marker)
        return edges.frames()

    def by_marker(self, counted: bool) -> Seen | None:
        """None if the marker is of no use. `counted` says that the number of frames is known."""
        warm_up = self._warm_up_pulses(counted) if self._marker_resolves() else None
        if warm_up is None:
            return None
        analysis = analyze_kept(self.trace, warm_up=warm_up, peak_window=self.peak_window)
        if not (analysis.latency and analysis.worst_latency and analysis.period):
            return None
        pulses, step = self.pulses[warm_up:], self.step
        busy = self.trace.between(pulses.starts[0], pulses.ends[-1])
        refuse_stuck(busy, analysis.period.value)
        assert busy.marker is not None
        if differ(busy.signal[busy.marker], busy.signal[~busy.marker]):
            seen = Evidence("frames", "checked", "the current follows the marker pin")
        else:
            seen = against_idle(busy, self.idle(), should_vary=True)
        worst = float(pulses.lengths.max())
        inference = Timing(analysis.latency.value, worst, len(analysis.frames), step)
        rhythm = Rhythm.of_starts(pulses.starts, step)
        return Seen(self._with_peak(Watts.of(analysis), pulses), seen, inference, rhythm)

    def by_pulsed_window(self) -> Seen:
        """In MLPerf's energy mode the pin falls once before the inferences and once after them."""
        pin = np.zeros(0, bool) if self.trace.marker is None else self.trace.marker
        falls = np.flatnonzero(pin[:-1] & ~pin[1:])
        if len(falls) == 1 and not pin[0]:  # from a meter that marks the time between two falls
            falls = np.flatnonzero(np.diff(pin))
        if len(falls) != 2:
            raise MeasurementError(
                f"the firmware is in energy mode, but its timestamp pin fell {len(falls)} times, "
                "not twice; wire it to the meter's marker input, and hold it low for two samples "
                "or more"
            )
        window, count = self.trace.part(int(falls[0]) + 1, int(falls[1]) + 1), self.schedule.frames
        timing = Timing((window.time[-1] - window.time[0]) / count, None, count, self.step / count)
        refuse_stuck(window, None)
        watts = of_steady_work(window, timing, self.peak_window, timing.mean)
        return Seen(watts, against_idle(window, self.idle(), should_vary=False), timing)

    def by_waveform(self, counted: bool) -> Seen | None:
        """Use the bursts if they show, or else the time in which frames were surely running."""
        latency = self.report.latency
        if latency is None:
            if len(self.pulses):
                return None
            raise MeasurementError("no latency: none was reported, and the marker does not move")
        inference = self.report.times.get("inference", latency)
        each = max(self.schedule.period or 0.0, latency.mean)
        trace, run = replace(self.trace, marker=None), self.schedule.warmup + self.schedule.frames
        bursts = find_bursts(trace, self.step, latency, inference.mean, each)
        if bursts is not None and (not counted or len(bursts) <= run + 2):
            return self._of_bursts(trace, bursts, inference.mean, run if counted else 0)
        span = (self.schedule.frames - 1) * each + latency.mean
        busy = surely_busy(trace, span, self.elapsed, each, self.lead + self.schedule.warmup * each)
        if busy is None:
            return None
        steady = inference.mean > 0.95 * each
        refuse_stuck(busy, None if steady else each)
        should_vary = can_show_bursts(self.step, inference.mean, each - latency.mean)
        seen = against_idle(busy, self.idle(), should_vary)
        if steady:
            watts = of_steady_work(busy, inference, self.peak_window, each)
        else:
            watts = self._of_periods(busy, each)
        return Seen(self._with_peak(watts, None), seen)

    def _of_bursts(self, trace: Trace, bursts: Frames, inference: float, run: int) -> Seen:
        # The first and the last may be joined to the talk on the UART.
        kept = bursts[1:-1]
        kept = kept[-max(self.schedule.frames - 1, 2) :] if run else kept
        rhythm, step = Rhythm.of_starts(kept.starts, self.step), self.step
        period = (rhythm.least + rhythm.most) / 2
        lead = max(period - float(np.median(kept.lengths)), 0.0) / 2
        busy = trace.between(kept.starts[0] - lead, kept.starts[-1] + period - lead)
        refuse_stuck(busy, period)
        seen = Evidence("frames", "checked", f"the meter shows {len(bursts)} bursts")
        if len(bursts) < 0.98 * run - 2:
            text = f"the meter shows {len(bursts)} bursts for {run} frames; check its sensor"
            seen = Evidence("frames", "missing", text)
        watts = self._with_peak(self._of_periods(busy, period), kept)
        smear = 2 * step + min(inference, period - inference) / 4
        return Seen(watts, seen, None, rhythm, float(kept.lengths.max()) - smear)

    def _of_periods(self, busy: Trace, period: float) -> Watts:
        return Watts.of(analyze_kept(busy, warm_up=0, peak_window=self.peak_window, period=period))

    def _with_peak(self, watts: Watts, frames: Frames | None) -> Watts:
        """The peak counts wherever it is after warm-up, also in frames that no mean includes."""
        own, time = watts.intervals.get("peak_power"), self.trace.time
        warming = self.schedule.warmup * self.schedule.frame_seconds
        start = time[0] + warming if frames is None else frames.starts[0]
        end = time[-1] if frames is None else frames.ends[-1] + 1.5 * self.schedule.frame_seconds
        part = self.trace.between(start, end)
        if own is None or len(part) < 2:
            return watts
        peak = of_whole(part, self.peak_window).intervals.get("peak_power", own)
        if peak.value <= own.high:
            return watts
        higher = Interval(peak.value, own.low, peak.value + own.high - own.value)
        return replace(watts, intervals=watts.intervals | {"peak_power": higher})

    def _marker_resolves(self) -> bool:
        """Tell whether the marker moves, in pulses and pauses that are long enough to count."""
        latency = self.report.latency
        if latency is None or not len(self.pulses):
            return len(self.pulses) > 0
        inference = self.report.times.get("inference", latency)
        pause = max(self.schedule.period or 0.0, latency.mean) - inference.longest
        return min(inference.mean, pause) >= SAMPLES_TO_RESOLVE * self.step

    def _warm_up_pulses(self, counted: bool) -> int | None:
        """Count the pulses that are warm-up. None if measured frames ran into each other.

        A frame that overruns its period leaves no pause to see, so it shares a pulse with the next.
        """
        lengths, frames = self.pulses.lengths, self.schedule.frames
        expected = self.schedule.warmup + frames
        if not counted or len(lengths) == expected:
            return self.schedule.warmup
        said = self.report.times.get("inference")
        usual = said.mean if said else float(np.median(lengths))
        if len(lengths) < expected and lengths.max() > 1.9 * usual:
            shared = np.flatnonzero(lengths > 1.5 * usual)
            return len(lengths) - frames if shared[-1] < len(lengths) - frames else None
        raise MeasurementError(f"the marker shows {len(lengths)} frames, but {expected} were run")


def reconciled(report: Report, seen: Seen) -> Report:
    """The meter fills in what the board does not say, and overrules a timer that reads short."""
    report = _with_marker(report, seen.inference) if seen.inference else report
    latency, marked = report.latency, seen.inference
    if latency is None:
        return report
    if marked and marked.longest - marked.resolution > (1 + _TIMER_TOLERANCE) * latency.longest:
        longer = replace(latency, worst=marked.longest, resolution=marked.resolution)
        how = f"the marker is high for up to {show(marked.longest, 'time')}"
    elif seen.longest_burst > (1 + _BURST_TOLERANCE) * latency.longest:
        longer = replace(latency, may_reach=seen.longest_burst)
        how = f"the current stays high for up to {show(seen.longest_burst, 'time')}"
    else:
        return report
    text = (
        f"the board's worst frame takes {show(latency.longest, 'time')}, but {how}, and that is "
        "allowed for; check the timer's rate, and what the firmware does between frames"
    )
    notices = (*report.notices, Notice("timer_disagrees", text))
    return replace(report, times={**report.times, "latency": longer}, notices=notices)


def _with_marker(report: Report, marked: Timing) -> Report:
    said = report.times.get("inference")
    slack = _TIMER_TOLERANCE * marked.mean + marked.resolution + (said.resolution if said else 0.0)
    agree = said is not None and abs(said.mean - marked.mean) <= slack
    if said is None or (said.worst is None and agree):
        return replace(report, times={**report.times, "inference": marked})
    if agree:
        return report
    text = (
        f"the board times an inference at {show(said.mean, 'time')}, but the marker is high for "
        f"{show(marked.mean, 'time')}, and the longer is used; check the timer and the marker"
    )
    times = dict(report.times)
    if marked.mean > said.mean:
        stretch = marked.mean / said.mean if said.mean else 1.0
        worst = max(marked.longest, said.longest * stretch)
        times["inference"] = replace(marked, worst=worst)
        if latency := times.get("latency"):
            rest = max(latency.longest - said.longest, 0.0)
            times["latency"] = replace(marked, mean=marked.mean + rest, worst=worst + rest)
    return replace(report, times=times, notices=(*report.notices, Notice("timer_disagrees", text)))
