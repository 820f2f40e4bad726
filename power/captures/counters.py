"""A log's column of energy or charge, which shows the load where the current is only held."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from power.captures import mending
from power.errors import InputError
from power.headers import Header, words_of
from power.quantities import Dimension, Unit, find_unit
from power.timeline import Readings

ROLES: tuple[Dimension, ...] = ("energy", "charge")
PER_SAMPLE = "per sample"
_OWN_UNITS = [
    Unit("100nJ", "energy", 1e-7),  # EnergyTrace's probe counts in these.
    *(Unit(f"{prefix}C", "charge", 1e-3**n) for n, prefix in enumerate(["", "m", "u", "n"])),
]
_USUAL = {"energy": "nJ 100nJ uJ mJ J uWh mWh Wh", "charge": "nC uC mC C uAh mAh Ah"}
_USUAL_VOLTS = 2.5
_OF_ANOTHER_KIND = {"state", "status", "level", "remaining", "min", "max", "std", "limit"}


def _unit(symbol: str) -> Unit | None:
    own = (unit for unit in _OWN_UNITS if unit.symbol.lower() == symbol.lower().replace("μ", "u"))
    return next(own, None) or find_unit(symbol)


def recognized(header: Header) -> Header:
    """Give a column of energy or charge its role, even where it has no unit."""
    last = re.split(r"[\s\[(_/]", header.text.rstrip("])"))[-1].casefold()
    words = set(words_of(header.text))
    for role in ROLES:
        is_named = role in words and not (header.unit or header.role)
        if not words & _OF_ANOTHER_KIND and (
            is_named or (header.unit and header.unit.dimension == role)
        ):
            unit = header.unit or _unit(last)
            return replace(
                header, role=role, unit=unit if unit and unit.dimension == role else None
            )
    return header


def chosen(headers: list[Header]) -> Header | None:
    """Return the only column of its kind. One with a unit comes first, and energy before charge."""
    kinds = [[header for header in headers if header.role == role] for role in ROLES]
    kinds = [[header for header in kind if header.unit] for kind in kinds] + kinds
    return next((kind[0] for kind in kinds if len(kind) == 1), None)


def summed(pieces: Iterable[Readings]) -> Iterator[Readings]:
    """Turn the amounts of single samples into a running total."""
    total = 0.0
    for piece in pieces:
        amounts = piece["energy"]
        yield piece | {"energy": np.where(np.isnan(amounts), np.nan, total + np.nancumsum(amounts))}
        total += float(np.nansum(amounts))


def _likely_unit(first: Readings, role: str) -> str:
    """Return the unit in which the total comes nearest to what the other columns add up to."""
    volts = first.get("voltage", _USUAL_VOLTS)
    power = first["power"] if "power" in first else first["current"] * volts
    flow = power if role == "energy" else power / volts
    counted = np.nansum(np.maximum(np.diff(first["energy"]), 0))
    scale = abs(np.nansum(flow[:-1] * np.diff(first["time"])) / counted) or 1.0
    units = filter(None, map(_unit, _USUAL[role].split()))
    return min(units, key=lambda unit: abs(math.log(unit.scale / scale))).symbol


def is_needed(first: Readings, header: Header) -> bool:
    """Tell whether the load must be taken from this column. Ask what keeps it from being read."""
    role, name = header.role or "energy", f"#{header.index + 1}"
    rises, falls = (np.sum(sign * np.diff(first["energy"]) > 0) for sign in (1, -1))
    # The amount of each sample falls about as often as it rises.
    per_sample = first.keys() & {"current", "power"} and falls / 10 < rises <= 10 * falls
    total = next(summed([first])) if per_sample else first
    if not mending.prefers_energy(total, header.unit.scale if header.unit else 1.0):
        return False
    if per_sample or not header.unit:
        doubt = "is no running total" if per_sample else "has no unit that is known"
        symbol = header.unit.symbol if header.unit else _likely_unit(total, role)
        meaning = f"{role} {PER_SAMPLE}" if per_sample else role
        raise InputError(
            f'the readings are held while "{header.text or name}" moves, but that {doubt}; say '
            f'what it is, like --column "{name}={meaning} [{symbol}]", or trust the held readings '
            f'with --column "{name}=ignore"'
        )
    if mending.contradicts_energy(first, flow_of(header)):
        raise InputError(
            f'"{header.text or name}" is far from what the other columns add up to; correct the '
            f'unit that is wrong, or give --column "{name}=ignore"'
        )
    return True


def flow_of(header: Header) -> str:
    """Return the reading that this column adds up."""
    return "current" if header.role == "charge" else "power"
