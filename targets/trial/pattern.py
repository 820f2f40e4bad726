"""Reply patterns: plain text, `...` for anything, and placeholders that pick values out."""

import math
import re
from collections.abc import Iterable
from typing import Annotated

from pydantic import AfterValidator

from power.errors import InputError, MeasurementError, choices_hint
from power.quantities import find_unit, split
from targets.figures import FIGURES, is_figure, unit_of
from targets.knobs import CLOCKS, Config

MAX_LINE = 16_384
NUMBER = r"[-+]?(?:\d{1,30}(?:\.\d{1,30})?|\.\d{1,30})(?:[eE][-+]?\d{1,3})?"
DAMAGE = "\ufffd"
"""Stands for bytes that were not text."""

_FIELD = re.compile(r"\{\{|\}\}|\{([A-Za-z_][\w.-]*)(?::([^{}\s]+))?\}")
_COLOURS = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[78])")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_MAX_GAPS = 4

Readings = dict[str, list[str]]
"""For each placeholder, the texts that it matched, in order and with their units."""


def clean(line: str) -> str:
    """A terminal's line without colours, and with noise marked so that it joins no digits."""
    return _CONTROLS.sub(DAMAGE, _COLOURS.sub("", line[:MAX_LINE])).strip()


def check_reading(name: str, symbol: str | None, knobs: Iterable[str] = ()) -> None:
    """Refuse a name that is no result, or a unit that does not suit it."""
    others = ["output", *knobs]
    if not is_figure(name) and name not in others:
        hint = choices_hint(name, [*FIGURES, *others, "time.STAGE", "metrics.NAME"])
        raise InputError(f"{{{name}}} is not a result; {hint}")
    unit, wanted = find_unit(symbol or ""), unit_of(name)[1]
    suitable = {wanted, "cycles" if wanted == "time" else wanted}
    if symbol and (unit is None or (is_figure(name) and unit.dimension not in suitable)):
        raise InputError(f"{{{name}:{symbol}}}: {symbol} is not a unit of {name}")


def to_si(name: str, text: str, config: Config) -> float:
    """A reading of a figure. Cycles are those of the core clock."""
    wanted, found = unit_of(name)[1], split(text)
    value = math.nan
    if wanted is None and re.fullmatch(NUMBER, text):
        value = float(text)
    elif found and found[1].dimension == wanted:
        value = found[0]
    elif found and (found[1].dimension, wanted) == ("cycles", "time"):
        if "core_clock" not in config:
            raise InputError(f"{name} is given in cycles: add core_clock to the study's [space]")
        value = found[0] / float(config["core_clock"])
    if not math.isfinite(value) or (value < 0 and wanted not in (None, "level")):
        raise MeasurementError(f'"{text[:40]}" is not a possible {name}')
    return value


def _literal(text: str) -> str:
    """Any amount of white space stands for any other."""
    pieces = (r"\s*".join(map(re.escape, re.split(r"\s+", part))) for part in text.split("..."))
    return ".*?".join(pieces)


def _capture(name: str, symbol: str | None, before: str, after: str) -> str:
    """Where no text of the pattern is next to a value, it must not be cut out of a longer one."""
    open_start = not before.strip() or before.rstrip().endswith("...")
    open_end = not after.strip() or after.lstrip().startswith("...")
    if name == "output":
        body = r"(\S.*)" if not after else r"(\S+)" if open_end else r"(\S.*?)"
    elif symbol or name.startswith("metrics."):
        body = f"({NUMBER})" + (rf"(?![.,'_]?\d|[eE][-+]?\d|{DAMAGE})" if open_end else "")
    elif is_figure(name):
        body = rf"({NUMBER}\s?[^\W\d_]+)\b"
    else:
        body = rf"({NUMBER}\s?\w?Hz|[\w.+-]*\w)" if name in CLOCKS else r"([\w.+-]*\w)"
    return (rf"(?<![\w.+{DAMAGE}-])(?<!\d[,'])" if open_start else "") + body


class Pattern:
    """Found anywhere in a line, in any letter case."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.fields: list[tuple[str, str | None]] = []
        literals, position = [""], 0
        for match in _FIELD.finditer(text):
            literals[-1] += text[position : match.start()] + ("" if match[1] else match[0][0])
            position = match.end()
            if match[1]:
                self.fields.append((match[1], match[2]))
                literals.append("")
        literals[-1] += text[position:]
        source = (r"\b" if re.match(r"\w", literals[0]) else "") + _literal(literals[0].lstrip())
        for field, before, after in zip(self.fields, literals, literals[1:], strict=False):
            source += _capture(*field, before, after) + _literal(after)
        source += r"\b" if re.search(r"\w$", literals[-1]) else ""
        self._regex = re.compile(source.removeprefix(".*?"), re.IGNORECASE)

    def read(self, line: str, readings: Readings) -> bool:
        """Whether the line matches. What it holds is added to `readings`."""
        matches = list(self._regex.finditer(line))
        for match in matches:
            for (name, symbol), text in zip(self.fields, match.groups(), strict=True):
                readings.setdefault(name, []).append(f"{text} {symbol}" if symbol else text)
        return bool(matches)


def read_all(patterns: Iterable[Pattern], lines: Iterable[str]) -> Readings:
    """What the patterns find in the lines. Each must be found."""
    readings: Readings = {}
    kept = list(lines)
    for pattern in patterns:
        if not sum(pattern.read(line, readings) for line in kept):
            raise MeasurementError(f'no line matches "{pattern.text}"')
    return readings


def check_patterns(key: str, texts: Iterable[str], knobs: Iterable[str] = ()) -> None:
    try:
        for text in texts:
            for name, symbol in Pattern(text).fields:
                check_reading(name, symbol, knobs)
    except InputError as error:
        raise InputError(f"target.{key}: {error}") from None


def _usable(text: str) -> str:
    if not text.replace("...", "").strip():
        raise ValueError("a pattern needs some text or a placeholder")
    if text.count("...") > _MAX_GAPS:
        raise ValueError(f"a pattern may have ... at most {_MAX_GAPS} times; split it into several")
    return text


PatternText = Annotated[str, AfterValidator(_usable)]
