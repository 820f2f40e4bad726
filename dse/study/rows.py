"""Completes a table's rows with what the study and the profile say, and the table does not."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dse.study.file import Study
from power.notice import Notice
from targets.result import Results
from targets.unmeasured import longest_wake, wake_allowed, with_load

_ADVICE = 'add a column of wake-up times, or if the time has them, give --column "HEADER=latency"'


def completed(study: Study, layers: Sequence[Results]) -> tuple[list[Results], list[Notice]]:
    """Add the always-on load, and let a latency that is only the inference allow for waking."""
    period = study.workload.one_period or study.budget.ceiling("latency")
    found, longest = [], 0.0
    for rows in layers:
        columns = with_load(rows.columns, study.workload.added_power)
        latency = rows.values("latency")
        untimed = np.isnan(rows.values("wake")) & (latency <= rows.values("inference"))
        rests = not columns.keys().isdisjoint(("average_power", "sleep_power"))
        wake = np.where(untimed, longest_wake(rows.batch, study.device, period, rests), 0.0)
        for name in columns.keys() & {"latency", "period_use"} if wake.any() else ():
            own = columns[name]
            columns[name] = replace(own, high=own.high + wake * own.value / latency)
        found.append(replace(rows, columns=columns))
        longest = max(longest, wake.max())
    return found, [wake_allowed(longest, _ADVICE)] if longest else []
