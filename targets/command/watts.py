"""Power figures from a trace that spans a whole command, start-up included."""

from dataclasses import replace

import numpy as np

from power.notice import Notice
from power.provenance import Provenance
from power.trace import Trace
from targets.command.timings import Printed
from targets.figures import POWERS
from targets.result import Result
from targets.trial import watts as metering
from targets.trial.liveness import against_idle, known, noise_of, of_meter, refuse_stuck
from targets.workload import Workload

_BLOCKS = 10
_OF_INFERENCE = ("active_power", "energy")
_WHOLE = Notice(
    "whole_command",
    "power is estimated from the whole command, start-up included; to measure it, let the "
    "inferences fill most of the command's time, and state their count if it is not printed "
    "(target.frames)",
)


def _without_pauses(part: Trace, idle: Trace) -> float:
    """A program may pause between inferences. Return by what factor that dilutes their power."""
    values, resting = known(part.signal), float(np.median(known(idle.signal)))
    rise = float(np.quantile(values, 0.9)) - resting
    if rise <= 8 * noise_of(values):
        return 1.0
    working = values[values > resting + rise / 2]
    paused = np.mean(values < resting + rise / 4) > 0.01
    return max(float(np.median(working) / values.mean()), 1.0) if paused else 1.0


def power_figures(
    printed: Printed,
    trace: Trace,
    idle: Trace,
    elapsed: float,
    workload: Workload,
    provenance: Provenance,
) -> tuple[Result, Trace]:
    """Return the power figures, and the part of the trace that they come from.

    A benchmark runs back to back, so its average over a period is worked out from idle power.
    """
    inference = printed.report.times["inference"]
    busy = min(printed.busy or 0.0, elapsed)
    sure = metering.surely_busy(trace, busy, elapsed, inference.mean) if busy else None
    part = trace if sure is None else sure
    watts = metering.of_steady_work(part, inference, workload.peak_window)
    found = watts.figures(provenance)
    if sure is not None and "active_power" in found:
        more = _without_pauses(part, idle)
        found |= {n: replace(found[n], high=found[n].high * more) for n in _OF_INFERENCE}
    if workload.period:
        resting = metering.of_whole(idle, workload.peak_window)
        found = metering.with_idle(
            found, inference.mean_figure(provenance), resting, workload.period
        )
    refuse_stuck(part, None)
    evidence = of_meter(trace), against_idle(part, idle, should_vary=False)
    result = Result(found, notices=watts.notices, evidence=evidence, noise=watts.noise)
    if sure is not None or "active_power" not in found:
        return result, part
    # Inference may have been any part of it, so the interval reaches to the costliest part.
    means = [np.nanmean(b) for b in np.array_split(trace.signal, min(_BLOCKS, len(trace)))]
    more = max(float(np.nanmax(means) / np.nanmean(trace.signal)), 1.0)
    for name in found.keys() & set(POWERS) - {"peak_power"}:
        found[name] = replace(found[name], high=found[name].high * more, provenance="estimated")
    return replace(result, figures=found, notices=(*watts.notices, _WHOLE)), part
