"""Power figures from a trace that spans a whole command, start-up included."""

from dataclasses import replace

import numpy as np

from power.meters.meter import Meter
from power.provenance import Provenance
from power.trace import Trace
from targets.bench.board import Plan
from targets.bench.measure import Measurement
from targets.command.timings import Printed
from targets.result import Figure
from targets.trial import watts as metering
from targets.workload import Workload

_IDLE_S = 0.3
_IDLE_SAMPLES = 20
_BLOCKS = 10
_WHOLE = (
    "power is estimated from the whole command, start-up included; to measure it, let the "
    "inferences fill most of the command's time, and state their count if it is not printed "
    "(target.frames)"
)


def idle_trace(meter: Meter) -> Trace:
    return meter.capture(max(_IDLE_S, _IDLE_SAMPLES / meter.rate if meter.rate else 0.0))


def power_figures(
    printed: Printed,
    traces: tuple[Trace, Trace | None],
    elapsed: float,
    workload: Workload,
    provenance: Provenance,
) -> tuple[dict[str, Figure], tuple[str, ...], Trace]:
    """The figures, their warnings, and the part of the trace that they come from.

    A benchmark runs back to back, so its average over a period is worked out from idle power.
    """
    (trace, idle), window = traces, workload.peak_window
    inference = printed.report.times["inference"]
    busy = min(printed.busy or 0.0, elapsed)
    sure = metering.surely_busy(trace, busy, elapsed, inference.mean) if busy else None
    part = trace if sure is None else sure
    watts = metering.of_steady_work(part, inference, window)
    resting = None if idle is None else metering.of_whole(idle, window)
    plan = Plan(0, inference.frames, None, inference.mean)
    taken = Measurement(plan, printed.report, part, watts, resting)
    figures = taken.figures(provenance, workload.period)
    found = {name: one for name, one in figures.items() if name.endswith(("power", "energy"))}
    if sure is not None or "active_power" not in found:
        return found, watts.warnings, part
    # Inference may have been any part of it, so the interval reaches to the costliest part.
    means = [np.nanmean(b) for b in np.array_split(trace.signal, min(_BLOCKS, len(trace)))]
    more = max(float(np.nanmax(means) / np.nanmean(trace.signal)), 1.0)
    for name in found.keys() & {"active_power", "average_power", "energy"}:
        found[name] = replace(found[name], high=found[name].high * more, provenance="estimated")
    return found, (*watts.warnings, _WHOLE), part
