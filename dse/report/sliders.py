"""The limits that a page's reader can set, with all that the page needs to judge by them."""

import math
import shlex
from dataclasses import replace

import numpy as np

from dse.insights.flags import flags_for, limit_flag
from dse.insights.usable import figures, usable, usual_axes, usual_front
from dse.judging.budget import Budget, Limit
from dse.report.plots import marks
from dse.report.plots.interactive import Json
from dse.results.chips import Chips
from dse.results.run import Run
from dse.store.folder import load_plan
from targets.figures import LIMITED, base_of, is_metric, is_signed, unit_of
from targets.knobs import Ints

_MOST_OPEN = 12


def settable(run: Run) -> list[Limit]:
    """List the budget's limits, and then one of no value for each figure that could have one."""
    known, budget = figures(run), run.plan.budget
    stated = [limit for limit in budget.limits if limit.figure in known]
    names = dict.fromkeys([*filter(None, usual_axes(run) or ()), *known])
    free = [
        Limit(name, np.nan, floor=budget.sense(name) < 0)
        for name in names
        if budget.sense(name) and (is_metric(name) or base_of(name) in LIMITED)
        if all(limit.figure != name for limit in stated)
    ]
    return stated + free[:_MOST_OPEN]


def _for_shell(name: str, value: str) -> str:
    """Quote a figure apart from its amount, which the page can then replace."""
    figure, sign, amount = value.rpartition("=")
    if name in ("max", "min"):
        return f"--{name} {shlex.quote(figure)}{sign}{amount}"
    return f"--{name} {value and shlex.quote(value)}"


def own_flags(run: Run) -> list[str]:
    """Return the flags with which `dse best` gives the verdict of the page as it opens."""
    flags = flags_for(load_plan(run.folder), run.plan.budget, run.plan.workload.period)
    return [_for_shell(*one) for one in flags]


def _judging(run: Run, *limits: Limit) -> Run:
    """Return the run with its aim, and with only these limits."""
    least = None if run.budget.maximize else run.verdict.objective
    budget = Budget(limits, least, maximize=run.budget.maximize)
    if isinstance(run, Chips):
        run = replace(run, runs={name: _judging(own, *limits) for name, own in run.runs.items()})
    return replace(run, plan=replace(run.plan, budget=budget))


def lacks(run: Run, rows: Ints, *limits: Limit) -> Json:
    """Say which rows lack the evidence for a pass under these limits, and what each lacks."""
    blockers, texts = _judging(run, *limits).blockers, dict[str, int]()
    codes = [-1] * len(rows)
    for at in np.flatnonzero(blockers.rows()[rows]).tolist():
        codes[at] = texts.setdefault(" ".join(map(str, blockers.of(rows[at]))), len(texts))
    return {"texts": list(texts), "codes": codes if texts else []}


def slider(run: Run, limit: Limit, rows: Ints) -> Json:
    name, (unit, _, scale) = limit.figure, unit_of(limit.figure)
    value = None if np.isnan(limit.value) else float(f"{limit.value / scale:.12g}")
    may_lack = run.audits or run.plan.corners or run.plan.compiled
    return {
        "figure": name,
        "value": value,
        "floor": limit.floor,
        "signed": is_signed(name),
        "isMain": value is not None or name in (usual_axes(run) or ()),
        "flag": _for_shell(*limit_flag(name, limit.floor, "")),
        "unit": unit or run.plan.units_with(run.records).get(name, ""),
        "lacks": lacks(run, rows, replace(limit, value=0.0)) if may_lack else None,
        **_travel(run, name, value, rows),
    }


def _travel(run: Run, name: str, value: float | None, rows: Ints) -> Json:
    """Return the ends and the step of a slider."""
    front, good = usual_front(run), rows[usable(run)[rows]]
    near = front if name in (usual_axes(run) or ()) and len(front) > 1 else good
    near = near if len(near) else rows
    values = np.concatenate(marks.ends(run, name, near) or [marks.shown(run, name, near)])
    values = np.append(values[np.isfinite(values)], [value] if value is not None else [])
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 1.0)
    if value is not None and value > 0:
        # Far-off trials would leave no travel around the limit itself.
        high = min(max(high, 1.3 * value), 4 * max(value, low))
    spare = 0.1 * (max(abs(low), high - low) or 1.0)
    low, high = max(low - spare, 0.7 * low) if low > 0 else low - spare, high + spare
    step = 10.0 ** math.floor(math.log10((high - low) / 100))
    least = math.floor(low / step) if is_signed(name) else max(math.floor(low / step), 1)
    return {
        "min": float(f"{least * step:.12g}"),
        "max": float(f"{math.ceil(high / step) * step:.12g}"),
        "step": float(f"{step:.1g}"),
    }
