"""Completes a table's rows with what the study and the profile say, and the table does not."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dse.study.file import Study
from power.notice import Notice
from power.provenance import PROVENANCES
from targets.figures import on_rail, rail_of
from targets.knobs import Floats
from targets.result import Column, Results
from targets.unmeasured import longest_wake, stays_awake, wake_allowed, with_load

_ADVICE = 'add a column of wake-up times, or if the time has them, give --column "HEADER=latency"'


def completed(
    study: Study, layers: Sequence[Results], own_period: float | None
) -> tuple[list[Results], list[Notice]]:
    """Add the always-on load, and allow for waking where only the inference was timed."""
    period = study.workload.one_period or study.budget.ceiling("latency")
    found, longest = [], 0.0
    for rows in layers:
        latency = rows.values("latency")
        untimed = np.isnan(rows.values("wake")) & (latency <= rows.values("inference"))
        rests = not rows.columns.keys().isdisjoint(("average_power", "sleep_power"))
        wake = np.where(untimed, longest_wake(rows.batch, study.device, period, rests), 0.0)
        each = latency / rows.values("period_use")
        each = np.where(np.isnan(each), own_period or period or np.nan, each)
        share = np.where(stays_awake(rows, study.device, each), 1.0, wake / each)
        columns = with_load(_with_waking(rows, share), study.workload.added_power)
        for name in columns.keys() & {"latency", "period_use"} if wake.any() else ():
            own = columns[name]
            columns[name] = replace(own, high=own.high + wake * own.value / latency)
        found.append(replace(rows, columns=columns))
        longest = max(longest, wake.max())
    return found, [wake_allowed(longest, _ADVICE)] if longest else []


def _with_waking(rows: Results, share: Floats) -> dict[str, Column]:
    """Let derived averages allow for waking, at active power for this share of the period."""
    found = dict(rows.columns)
    for rail in dict.fromkeys(map(rail_of, rows.columns)):
        if average := found.get(name := on_rail(rail, "average_power")):
            active = rows.column(on_rail(rail, "active_power")).high
            asleep = rows.column(on_rail(rail, "sleep_power")).low
            high = np.fmax(
                average.high, np.minimum(average.high + share * (active - asleep), active)
            )
            is_derived = average.provenance == PROVENANCES.index("estimated")
            found[name] = average.patched(is_derived, replace(average, high=high))
    return found
