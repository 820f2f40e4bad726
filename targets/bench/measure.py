"""Runs frames on a board that is set up, adding more until the figures are tight enough."""

import math
import time
from dataclasses import dataclass, replace

from power.errors import MeasurementError
from power.meters.meter import Meter
from power.notice import Notice
from power.provenance import Provenance
from power.quantities import show
from power.trace import Trace
from targets.bench import frames as metering
from targets.bench.board import Board, Schedule
from targets.knobs import Config
from targets.result import Figure
from targets.trial.report import Report
from targets.trial.watts import Watts, abandon, idle_watts, with_idle
from targets.workload import Workload

_FEWEST_FRAMES = 4
_MOST_FRAMES = 1_000_000
_SAMPLES_WANTED = 40
_THOROUGH = 4
"""Sign-off starts with this many times the frames, for an interval this many times tighter."""
_MAX_ROUNDS = 6


@dataclass(frozen=True)
class Measurement:
    plan: Schedule
    report: Report
    trace: Trace | None = None
    watts: Watts | None = None
    idle: Watts | None = None
    """The power between the runs of a board that cannot keep a period."""
    notices: tuple[Notice, ...] = ()

    @property
    def scatter(self) -> float:
        """What more frames would narrow, as a share of the figure."""
        latency = self.report.latency
        if latency is None or (self.trace is not None and self.watts is None):
            return math.inf
        mean_only = latency.worst is None and latency.mean > 0
        timing = latency.resolution / latency.mean if mean_only else 0.0
        return max(timing, self.watts.scatter if self.watts else 0.0)

    def figures(self, provenance: Provenance, period: float | None) -> dict[str, Figure]:
        figures = self.report.figures(provenance)
        figures |= self.watts.figures(provenance) if self.watts else {}
        if self.idle and period:
            return with_idle(figures, figures["inference"], self.idle, period)
        return figures


@dataclass(frozen=True)
class Measurer:
    board: Board
    meter: Meter | None
    workload: Workload

    def measure(self, config: Config, thorough: bool) -> Measurement:
        settings, factor = self.board.settings, _THOROUGH if thorough else 1
        wanted = settings.precision / factor
        plan = self._first_plan(config, factor)
        taken = self._take(plan, config)
        for _ in range(_MAX_ROUNDS):
            plan = self._longer(taken, wanted)
            if taken.scatter <= wanted or plan.frames < 1.2 * taken.plan.frames:
                break
            self.board.link.transcript.add("#", "the interval is too wide, so more frames are run")
            taken = _keeping_worst(self._take(plan, config), taken)
        if math.isinf(taken.scatter):
            raise MeasurementError(
                "too few whole frames to measure: wire the marker pin, or raise target.longest_run"
                if self.meter
                else "the board reports no latency, and there is no meter to see its marker pin"
            )
        if taken.scatter > wanted:
            doubt = f"more frames were needed to get within {show(wanted, 'share')}"
            taken = replace(taken, notices=(Notice("wide_interval", doubt),))
        return replace(taken, idle=self._idle())

    def _first_plan(self, config: Config, factor: int) -> Schedule:
        """One frame, unmeasured, shows how many will fit."""
        board, settings = self.board, self.board.settings
        period = self.workload.period if board.marks_frames else None
        plan = Schedule(0, 1, period, period or 0.01)
        if board.takes_frames:
            began = time.monotonic()
            latency = board.run(plan, config).latency
            each = latency.mean if latency else time.monotonic() - began
            plan = replace(plan, frame_seconds=max(period or 0.0, each, 1e-6))
        rate = self.meter.rate if self.meter else None
        seconds = min(
            max(board.shortest_run, _SAMPLES_WANTED / (rate or math.inf)), settings.longest_run
        )
        least = settings.frames or max(math.ceil(seconds / plan.frame_seconds), _FEWEST_FRAMES)
        fit = int(settings.longest_run / plan.frame_seconds)
        frames = min(max(least, min(least * factor, fit)), _MOST_FRAMES)
        return replace(plan, warmup=settings.warmup, frames=frames)

    def _longer(self, taken: Measurement, wanted: float) -> Schedule:
        plan, latency = taken.plan, taken.report.latency
        each = max(plan.period or 0.0, latency.mean if latency else plan.frame_seconds, 1e-6)
        growth = min(max((taken.scatter / wanted) ** 2 * 1.2, 2), 8 if taken.watts else 4)
        frames = min(plan.frames * growth, self.board.settings.longest_run / each, _MOST_FRAMES)
        fixed = not self.board.takes_frames and self.board.settings.protocol != "none"
        return plan if fixed else replace(plan, frames=int(frames), frame_seconds=each)

    def _take(self, plan: Schedule, config: Config) -> Measurement:
        if self.meter is None:
            return Measurement(plan, self.board.run(plan, config))
        began = time.monotonic()
        self.meter.start(1.2 * plan.seconds + plan.frame_seconds + 0.2)
        try:
            report = self.board.run(plan, config)
        except Exception:
            abandon(self.meter)
            raise
        elapsed = time.monotonic() - began
        trace = self.meter.stop()
        watts = self._watts(trace, report, plan, elapsed)
        report = metering.reconciled(report, watts.inference if watts else None)
        return Measurement(plan, report, trace, watts)

    def _watts(self, trace: Trace, report: Report, plan: Schedule, elapsed: float) -> Watts | None:
        board, window = self.board, self.workload.peak_window
        if not board.marks_frames and report.latency is None:
            return metering.of_pulsed_window(trace, plan.frames, window)
        if board.marks_frames and metering.shows_frames(trace, report, plan.period):
            warm_up: int | None = plan.warmup
            if board.takes_frames:
                said = report.times.get("inference")
                warm_up = metering.warm_up_pulses(trace, plan, said.mean if said else None)
            if warm_up is not None:
                return metering.of_marked_frames(trace, warm_up, window)
        if report.latency and not board.takes_frames:
            plan = replace(plan, warmup=0, frames=report.latency.frames)
        return metering.of_unmarked_frames(trace, report, plan, elapsed, window)

    def _idle(self) -> Watts | None:
        if self.meter is None or self.board.marks_frames or not self.workload.period:
            return None
        return idle_watts(self.meter, self.workload.peak_window)


def _keeping_worst(later: Measurement, earlier: Measurement) -> Measurement:
    """A slow frame counts, even if the longer run has none like it."""
    now, before = later.report.latency, earlier.report.latency
    if now is None or before is None or before.worst is None or before.worst <= now.longest:
        return later
    times = {**later.report.times, "latency": replace(now, worst=before.worst)}
    return replace(later, report=replace(later.report, times=times))
