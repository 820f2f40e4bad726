"""When nothing passes: the smallest budget that would."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import numpy as np

from dse.judging.budget import Limit
from dse.judging.verdict import PASS, UNJUDGED, standing_of
from dse.results.run import Run
from targets.figures import label, show_figure, unit_of
from targets.knobs import Floats


def _needed(run: Run, limit: Limit) -> Floats:
    """Return what the limit would have to be for each trial to pass it."""
    column = run.results.columns[limit.figure]
    reserve = 0.0 if limit.is_period else run.budget.margin
    return column.low if limit.floor else column.high / (1 - reserve)


def _rounded(limit: Limit, value: float) -> float:
    """Round outwards to the digits that are shown, so that it passes as it is printed."""
    scale = unit_of(limit.figure)[2]
    digits = Context(prec=4, rounding=ROUND_FLOOR if limit.floor else ROUND_CEILING)
    return float(digits.create_decimal(f"{value / scale:.11g}")) * scale


def passing_budgets(run: Run) -> list[dict[str, float]]:
    """Find changes of limits that give a pass: of one alone if that can do, else of several."""
    verdict = run.verdict
    if verdict.best is None or verdict.outcome == "pass" or run.doubted[verdict.best]:
        return []
    if all(check.outcome == "pass" for check in verdict.checks):
        return []
    limits = verdict.budget.limits
    met = [
        standing_of(run.results.columns[limit.figure], limit, verdict.budget.margin) == PASS
        for limit in limits
    ]
    options = []
    for limit in (limit for limit in limits if not limit.is_period or len(limits) == 1):
        same = (limit.figure, limit.floor)
        kept = [ok for o, ok in zip(limits, met, strict=True) if (o.figure, o.floor) != same]
        rows = np.logical_and.reduce([verdict.standing != UNJUDGED, ~run.doubted, *kept])
        if rows.any():
            needed = _needed(run, limit)[rows]
            least = needed.max() if limit.floor else needed.min()
            options.append({limit.figure: _rounded(limit, least)})
    together = {
        limit.figure: _rounded(limit, _needed(run, limit)[verdict.best])
        for limit, ok in reversed(list(zip(limits, met, strict=True)))
        if not ok[verdict.best]
    }
    return options or [dict(reversed(together.items()))]


def remedy(run: Run) -> str | None:
    period = run.plan.binding_period

    def worded(figure: str, value: float) -> str:
        longer = figure == "latency" and period is not None and value > period
        note = " (with a period as long)" if longer else ""
        return f"{label(figure)} {show_figure(figure, value)}{note}"

    options = [
        " and ".join(worded(*change) for change in option.items())
        for option in passing_budgets(run)
    ]
    opening = "The smallest budget that some trial would pass"
    return f"{opening}: {', or '.join(options)}." if options else None
