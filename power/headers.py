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
_SPELT_OUT = re.compile(
    r"(?:\b(milli|micro|nano|[munμ]) ?|\b)"
    r"(amps?|amperes?|watts|volts|secs|seconds|(?<=[munμ] )[avws])$"
)
_PREFIXES = {"milli": "m", "micro": "u", "nano": "n"}
_ARDUINO = {"millis": "ms", "micros": "us"}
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


def _name_and_unit(text: str) -> tuple[str, Unit | None]:
    """Beyond `split_header`: a unit that stands alone, is spelt out, or is split as in `m_a`."""
    name, unit = split_header(text)
    phrase = " ".join(words_of(text[:300]))
    if (spelt := _SPELT_OUT.search(phrase)) and not re.search(r"\d ?$", phrase[: spelt.start()]):
        prefix = spelt[1] or ""
        return name, find_unit(_PREFIXES.get(prefix, prefix) + spelt[2][0])
    if unit or phrase == "min" or (len(name) == 1 and name not in "AVWs"):
        return name, unit
    if joined := re.fullmatch(r"(\w*[a-z]{2})(Ms|Us|[mun][AWV])", name):
        return joined[1], find_unit(joined[2])
    return name, find_unit(_ARDUINO.get(phrase.rpartition(" ")[2], name))


def header_of(index: int, text: str) -> Header:
    name, unit = _name_and_unit(text)
    words = words_of(name)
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
