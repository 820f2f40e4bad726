"""Holds the times that a board reports against what the meter and the host saw."""

from dataclasses import replace

from power.notice import Notice
from power.quantities import show
from targets.bench.frames import Observation
from targets.bench.period import MeasuredPeriod
from targets.trial.report import Report, Timing

_TIMER_TOLERANCE = 0.03
_BURST_TOLERANCE = 0.1
"""A burst also holds going to sleep, which is no part of the latency."""


def against_the_host(report: Report, host: MeasuredPeriod) -> Report:
    """Inferences that run back to back must account for the time that their run took."""
    said = report.times.get("inference")
    if said is None or host.least <= (1 + _BURST_TOLERANCE) * said.mean:
        return report
    text = (
        f"the board times an inference at {show(said.mean, 'time')}, but the run took "
        f"{show(host.most, 'time', 3)} for each; check the timer's rate"
    )
    times = {**report.times, "inference": replace(said, resolution=host.most - said.mean)}
    return replace(report, times=times, notices=(*report.notices, Notice("timer_disagrees", text)))


def against_a_pulse(report: Report, pulse: tuple[float, float] | None) -> Report:
    """A long marker pulse is a late frame, even in a run that gave no power."""
    latency = report.latency
    if latency is None or pulse is None or pulse[0] <= (1 + _TIMER_TOLERANCE) * latency.longest:
        return report
    return replace(report, times={**report.times, "latency": replace(latency, worst=pulse[0])})


def reconciled(report: Report, seen: Observation, period: float | None) -> Report:
    """The meter fills in what the board does not say, and overrules a timer that reads short."""
    report = _with_marker(report, seen.inference) if seen.inference else report
    latency, marked = report.latency, seen.inference
    if latency is None:
        return report
    notices, (least, most) = list(report.notices), seen.longest
    said = f"the board's worst frame takes {show(latency.longest, 'time')}"
    if marked and marked.longest - marked.resolution > (1 + _TIMER_TOLERANCE) * latency.longest:
        latency = replace(latency, worst=marked.longest, resolution=marked.resolution)
        text = f"{said}, but the marker is high for {show(marked.longest, 'time')}, which is used"
        notices.append(Notice("timer_disagrees", text))
    elif least > (1 + _BURST_TOLERANCE) * latency.longest:
        latency = replace(latency, may_reach=most)
        text = (
            f"{said}, but the meter shows one of up to {show(most, 'time')}; check the timer, and "
            "have it and a marker pin span all of a frame's work"
        )
        notices.append(Notice("timer_disagrees", text))
    if (
        seen.period_found
        and period
        and latency.longest <= period
        and seen.period_found.lateness > min(period / 4, latency.mean / 2)
    ):
        late = seen.period_found.lateness
        latency = replace(latency, may_reach=max(latency.may_reach, latency.mean + late))
        text = (
            f"a frame started {show(late, 'time', 3)} late, at a period of {show(period, 'time')}"
        )
        skipped = late > period / 2 and seen.frames.state == "checked"
        notices.append(Notice("late_start" if skipped else "timer_disagrees", text))
    return replace(report, times={**report.times, "latency": latency}, notices=tuple(notices))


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
