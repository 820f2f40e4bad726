"""The flags that take `dse best` from a run's stored budget to another."""

from dse.judging.budget import NO_LIMIT, Budget, Overrides
from dse.results.plan import Plan
from targets.figures import HEADLINE, unit_of

Flags = list[tuple[str, str]]
"""Each has a name without its dashes, and a value."""


def limit_flag(figure: str, floor: bool, amount: str) -> tuple[str, str]:
    if figure in HEADLINE:
        return figure.replace("_", "-"), amount
    return "min" if floor else "max", f"{figure}={amount}"


def _typed(figure: str, value: float) -> str:
    symbol, _, scale = unit_of(figure)
    return f"{value / scale:.12g}{symbol}"


def flags_for(stored: Plan, wanted: Budget, period: float | None) -> Flags:
    """Return the flags for the limits, the period, the aim and the margin that differ."""
    old, new = (
        {(one.figure, one.floor): _typed(one.figure, one.value) + one.unit for one in budget.limits}
        for budget in (stored.budget, wanted)
    )
    changed = [side for side in new | old if old.get(side) != new.get(side)]
    found = [limit_flag(*side, new.get(side, NO_LIMIT)) for side in changed]
    own = stored.judged_period or stored.workload.period
    if period and _typed("latency", period) != _typed("latency", own or 0.0):
        found.append(("period", _typed("latency", period)))
    if wanted.aim and (wanted.aim, wanted.sign) != (stored.budget.aim, stored.budget.sign):
        found.append(("maximize" if wanted.maximize else "minimize", wanted.aim))
    if wanted.margin != stored.budget.margin:
        found.append(("margin", f"{100 * wanted.margin:.12g}%"))
    return found


def as_overrides(flags: Flags) -> Overrides:
    """Read them as the command line does."""
    bounds = {side: [value for name, value in flags if name == side] for side in ("max", "min")}
    others = {name.replace("-", "_"): value for name, value in flags if name not in bounds}
    return Overrides.parse(others.pop("period", None), **others, **bounds)
