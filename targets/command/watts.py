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
from targets.trial.liveness import against_idle, of_meter, refuse_stuck
from targets.workload import Workload

_BLOCKS = 10
_WHOLE = Notice(
    "whole_command",
    "power is estimated from the whole command, start-up included; to measure it, let the "
    "inferences fill most of the command's time, and state their count if it is not printed "
    "(target.frames)",
)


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
    if workload.period:
        time, resting = (
            inference.mean_figure(provenance),
            metering.of_whole(idle, workload.peak_window),
        )
        found = metering.with_idle(found, time, resting, workload.period)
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
