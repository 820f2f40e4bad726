"""What the header of a column of readings says that it holds."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from power.delimited import split_header, words_of
from power.errors import InputError
from power.quantities import Unit, find_unit

QUANTITIES = ("time", "current", "power", "voltage")
_WORDS = {
    "time": {"time", "timestamp", "timestamps", "datetime", "date", "elapsed", "uptime"},
    "current": {"current", "curr", "idd", "icc"},
    "power": {"power", "pwr"},
    "voltage": {"voltage", "volt", "vdd", "vcc", "vbus"},
    "marker": {"marker"},
}
_NAMES = {"t": "time", "ts": "time", "i": "current", "p": "power", "u": "voltage", "v": "voltage"}
_SPELT_OUT = {
    "amps": "A", "amperes": "A", "milliamps": "mA", "microamps": "uA", "watts": "W",
    "milliwatts": "mW", "volts": "V", "millis": "ms", "micros": "us", "secs": "s",
}  # fmt: skip
_ASIDE = {"min", "max", "minimum", "maximum", "std", "peak", "range", "limit", "set", "delta", "dt"}
_PREFERRED = ("main", "load", "bus")


@dataclass(frozen=True)
class Header:
    index: int
    text: str
    name: str
    role: str | None
    """One of QUANTITIES, `marker`, `shunt`, or None."""
    unit: Unit | None


def header_of(index: int, text: str) -> Header:
    name, unit = split_header(text)
    words = words_of(name)
    if unit is None and words and (len(words) == 1 or words[-1] in _SPELT_OUT or name[-1] in ")]"):
        unit = find_unit(_SPELT_OUT.get(words[-1], words[-1])) if words[-1] != "min" else None
        unit = None if len(name) == 1 and name not in "AVWs" else unit
    if unit is None and (joined := re.fullmatch(r"(\w*[a-z]{2})(Ms|Us|[mun][AWV])", name)):
        words, unit = words_of(joined[1]), find_unit(joined[2])
    named = [role for role, known in _WORDS.items() if known & set(words)]
    role = named[-1] if named else _NAMES.get(name.lower())
    if unit and role != "marker":
        role = unit.dimension if unit.dimension in QUANTITIES else None
    if role == "voltage" and "shunt" in words:
        role = "shunt"
    return Header(index, text, name, None if _ASIDE & set(words) else role, unit)


def choose(headers: Sequence[Header], role: str) -> Header | None:
    """The one header with this role. Among several, the main channel's."""
    found = [header for header in headers if header.role == role]
    for word in _PREFERRED:
        found = [header for header in found if word in words_of(header.name)] or found
    if len(found) > 1:
        names = " and ".join(f'"{header.text[:40]}"' for header in found[:4])
        unit = found[0].unit.symbol if found[0].unit else "UNIT"
        raise InputError(
            f"{names} could each be the {role}; choose one, like "
            f'--column "{found[0].index + 1}={role} [{unit}]"'
        )
    return found[0] if found else None
