"""A figure in a device profile, marked with where it comes from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import PlainValidator

from power.errors import choices_hint
from power.quantities import Dimension, parse

Basis = Literal["published", "fitted", "assumed"]
SPREADS: dict[Basis, float] = {"published": 0.0, "fitted": 0.05, "assumed": 0.3}
"""How far a figure may be off, as a share of it, unless it says so with `within`."""


@dataclass(frozen=True)
class Rated:
    """A figure is written `{ published = "120 us" }` or `{ assumed = 3.5, within = "50 %" }`."""

    value: float
    basis: Basis = "published"
    spread: float = 0.0


def rated(dimension: Dimension | None, *, zero: bool = True) -> PlainValidator:
    """Read a marked figure. One without a mark counts as assumed."""

    def read(written: Any) -> Rated:
        marked = dict(written) if isinstance(written, Mapping) else {"assumed": written}
        within = marked.pop("within", None)
        if len(marked) != 1:
            raise ValueError("mark the figure once, as published, fitted or assumed")
        basis, text = marked.popitem()
        if basis not in SPREADS:
            raise ValueError(f"{basis} is no mark; {choices_hint(basis, SPREADS)}")
        if dimension is None and (isinstance(text, bool) or not isinstance(text, int | float)):
            raise ValueError(f"{text!r} should be a plain number")
        value = parse(text, dimension) if dimension else float(text)
        spread = SPREADS[basis] if within is None else parse(within, "share")
        if not (0 <= value < float("inf") and spread >= 0):
            raise ValueError(f"{text} and its spread must be zero or more")
        if not (value or zero):
            raise ValueError(f"{text} must be above zero")
        return Rated(value, basis, spread)

    return PlainValidator(read)
