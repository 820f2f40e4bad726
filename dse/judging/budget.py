"""The budget: limits on figures, and the one figure to make as small as they allow."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, create_model, model_validator

from power.errors import InputError, choices_hint
from power.quantities import parse
from power.settings import S, Seconds, Section, Share, quantity, read_section
from targets.figures import FIGURES, LIMITED, POWERS, is_metric, is_signed, unit_of

_CEILINGS = tuple(name for name in LIMITED if FIGURES[name].better == "less")


@dataclass(frozen=True)
class Limit:
    """A figure must stay at or under `value`; or at or over it, if this is a floor."""

    figure: str
    value: float
    floor: bool = False
    is_period: bool = False
    """This one is set by the workload: a frame must end before the next begins."""


@dataclass(frozen=True)
class Budget:
    limits: tuple[Limit, ...] = ()
    minimize: str | None = None
    margin: float = 0.0
    """The share of each ceiling that must stay unused for a pass."""

    def ceiling(self, figure: str) -> float | None:
        found = [limit.value for limit in self.limits if limit.figure == figure and not limit.floor]
        return min(found, default=None)

    def objective(self, known: Collection[str]) -> str:
        """Return the figure to minimize: as stated, else a limited power, else a known one."""
        limited = (name for name in POWERS if self.ceiling(name) is not None)
        fallback = next((name for name in POWERS if name in known), "latency")
        return self.minimize or next(limited, fallback)

    def judged(self, objective: str) -> list[str]:
        return list(dict.fromkeys([*(limit.figure for limit in self.limits), objective]))

    def updated(self, other: "Budget") -> "Budget":
        """Return this budget with the limits and the aim that `other` states."""
        stated = {limit.figure for limit in other.limits}
        kept = tuple(limit for limit in self.limits if limit.figure not in stated)
        limits = sorted((*kept, *other.limits), key=lambda limit: limit.figure != "latency")
        return Budget(tuple(limits), other.minimize or self.minimize, self.margin)

    def within_period(self, period: float | None) -> "Budget":
        """Add the period as the limit on latency, where it is tighter than the deadline."""
        deadline = self.ceiling("latency")
        if period is None or (deadline is not None and deadline <= period):
            return self
        return replace(self, limits=(*self.limits, Limit("latency", period, is_period=True)))


class _Range(Section):
    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _has_a_bound(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give min, max or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max; swap them")
        return self


def _aim(name: str) -> str:
    figure = name if is_metric(name) else name.lower().replace("-", "_")
    if figure not in _CEILINGS and not is_metric(figure):
        raise ValueError(f"{name} is no figure; {choices_hint(figure, _CEILINGS)}")
    return figure


def _below_whole(share: float) -> float:
    if share >= 1:
        raise ValueError("must be under 100 %")
    return share


class _Budget(Section):
    metrics: dict[str, _Range] = {}
    minimize: Annotated[str, AfterValidator(_aim)] | None = None
    margin: Annotated[Share, AfterValidator(_below_whole)] = 0.0

    @model_validator(mode="before")
    @classmethod
    def _which_power(cls, data: object) -> object:
        if isinstance(data, Mapping) and "power" in data:
            raise ValueError("say which power: average_power, active_power or peak_power")
        return data

    def budget(self) -> Budget:
        bounds = [(name, getattr(self, name), name not in _CEILINGS) for name in LIMITED]
        for name, allowed in self.metrics.items():
            bounds += [
                (f"metrics.{name}", allowed.min, True),
                (f"metrics.{name}", allowed.max, False),
            ]
        limits = (Limit(name, value, floor) for name, value, floor in bounds if value is not None)
        return Budget(tuple(limits), self.minimize, self.margin)


def _limit_field(figure: str) -> Any:
    dimension = unit_of(figure)[1]
    if dimension is None:
        return float | None, None
    signed = BeforeValidator(lambda text: parse(text, dimension))
    return Annotated[float | None, signed if is_signed(figure) else quantity(dimension)], None


if TYPE_CHECKING:
    BudgetSettings = _Budget
else:
    BudgetSettings = create_model(
        "BudgetSettings", __base__=_Budget, **{name: _limit_field(name) for name in LIMITED}
    )
"""The study file's [budget] has a key for each figure that can be limited."""


@dataclass(frozen=True)
class Overrides:
    """What the command line says in place of the study."""

    budget: Budget = field(default_factory=Budget)
    period: float | None = None
    margin: float | None = None

    @classmethod
    def parse(cls, period: str | None = None, **flags: str | None) -> Self:
        stated, margin = Budget(), None
        for name, text in flags.items():
            if text is not None:
                one = _flag(BudgetSettings, name, text).budget()
                stated, margin = stated.updated(one), one.margin if name == "margin" else margin
        seconds = None if period is None else _flag(_Period, "period", period).period
        return cls(stated, seconds, margin)

    def applied_to(self, budget: Budget) -> Budget:
        margin = budget.margin if self.margin is None else self.margin
        return replace(budget.updated(self.budget), margin=margin)


class _Period(Section):
    period: Seconds


def _flag(kind: type[S], name: str, text: str) -> S:
    try:
        return read_section(kind, {name: text}, "")
    except InputError as error:
        raise InputError(f"--{name.replace('_', '-')}{str(error).removeprefix(name)}") from None
