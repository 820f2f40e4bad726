"""A column's cells as numbers in SI, or as the values of a knob."""

import re
import unicodedata
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from power.delimited import DecimalMark
from power.quantities import Unit, find_unit
from targets.knobs import BACKENDS, CLOCKS, LAYOUTS, Floats, Ints, Knob, Value
from targets.table import cells
from targets.table.field import Field
from targets.table.headers import Meaning

_SPELT = ("backend", "layout", "weights", "arena", "sleep", "unused_domains")
_VOCABULARY = frozenset(
    (*BACKENDS, *LAYOUTS, "sram", "flash", "none", "sleep", "deep_sleep", "on", "off")
)
_SHARE = re.compile(r"(\d{1,9}) ?(?:/|of|out of) ?(\d{1,9})", re.IGNORECASE)
_GUARDED = re.compile(r"'[=+\-@]")


@dataclass(frozen=True, eq=False)
class Numbers:
    value: Floats
    spread: Floats
    failures: dict[int, str] = field(default_factory=dict)
    """What stands in place of a result, such as `crashed`, by row."""


def numbers(column: Field, unit: Unit | None, mark: DecimalMark, *, own: bool = False) -> Numbers:
    """In SI; or if it is the user's `own` figure, in its unit. NaN where blank."""
    scale = unit.scale if unit and not own else 1.0
    if mark == ".":
        with suppress(ValueError):
            plain = np.array(column.cells, dtype=float)
            if np.all(np.abs(plain) < 1e100):
                return Numbers(plain * scale, np.zeros(len(plain)))
    read = {cell: _number(column, cell, unit, mark, own) for cell in dict.fromkeys(column.cells)}
    value, spread = np.array([read[cell] for cell in column.cells]).reshape(-1, 2).T * scale
    unknown = ((int(row), column.cells[row]) for row in np.flatnonzero(np.isnan(value)))
    return Numbers(value, spread, {row: cell for row, cell in unknown if cells.says_failed(cell)})


def _number(
    column: Field, cell: str, unit: Unit | None, mark: DecimalMark, own: bool
) -> tuple[float, float]:
    """A cell's value and spread, in the column's unit."""
    parts = cells.amount(cell)
    if parts is None and (cells.is_blank(cell) or cells.says_failed(cell)):
        return np.nan, 0.0

    def converted(digits: str, symbol: str) -> float:
        found, written = cells.value(digits, mark), find_unit(symbol)
        if found is None or abs(found) > 1e100:
            raise column.fault(cell, "is not a number; correct it, or leave it blank")
        if written and unit and written.dimension == unit.dimension:
            return found * written.scale / unit.scale
        if symbol and unit and not own:
            raise column.fault(cell, f"is not a {unit.dimension}; write it in {unit.symbol}")
        return found

    value = converted(*parts[:2]) if parts else converted("", "")
    if not parts or not parts.spread:
        return value, 0.0
    if parts.spread_unit == "%" and parts.unit != "%":
        return value, abs(value * converted(parts.spread, "") / 100)
    return value, abs(converted(parts.spread, parts.spread_unit))


def shares(column: Field) -> tuple[Field, Field]:
    """Cells such as `82 of 88` as two columns: the part and the whole."""
    matches = [_SHARE.fullmatch(cell) for cell in column.cells]
    part = [match[1] if match else cell for match, cell in zip(matches, column.cells, strict=True)]
    whole = [match[2] if match else "" for match in matches]
    return Field(column.header, part, column.lines), Field(column.header, whole, column.lines)


def knob(column: Field, meaning: Meaning, mark: DecimalMark) -> tuple[Knob, Ints]:
    """The knob, and each row's index into its values."""
    counts = Counter(column.cells)
    if meaning.name in CLOCKS:
        read: dict[str, Value] = {cell: _clock(column, cell, meaning, mark) for cell in counts}
    else:
        read = {cell: _setting(cell, meaning, mark) for cell in counts}
    # Texts that differ only in letter case are one value, in its commonest spelling.
    spelling: dict[object, Value] = {}
    for cell, _ in counts.most_common():
        spelling.setdefault(_identity(read[cell]), read[cell])
    read = {cell: spelling[_identity(found)] for cell, found in read.items()}
    found = Knob(meaning.name, tuple(dict.fromkeys(read.values())))
    if found.is_numeric:
        found = Knob(meaning.name, tuple(sorted(found.values)))
    index = {value: code for code, value in enumerate(found.values)}
    codes = {cell: index[value] for cell, value in read.items()}
    return found, np.fromiter(map(codes.__getitem__, column.cells), np.int32, len(column.cells))


def _identity(value: Value) -> object:
    return value.casefold() if isinstance(value, str) else value


def _clock(column: Field, cell: str, meaning: Meaning, mark: DecimalMark) -> float:
    assert meaning.unit is not None
    hertz = _number(column, cell, meaning.unit, mark, own=False)[0] * meaning.unit.scale
    if not hertz > 0:
        raise column.fault(cell, "is not a clock; give every row its own")
    return float(f"{hertz:.12g}")


def _setting(cell: str, meaning: Meaning, mark: DecimalMark) -> Value:
    text = unicodedata.normalize("NFC", cell[1:] if _GUARDED.match(cell) else cell)
    if meaning.name.partition(".")[0] in _SPELT:
        word = re.sub(r"[- ]+", "_", unicodedata.normalize("NFKC", text).lower().rstrip("."))
        if word in _VOCABULARY:
            return word
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    parts = cells.amount(text)
    # A leading zero marks a label, such as the mask 0101.
    if parts is None or parts.spread or re.match(r"0\d", text):
        return text
    found, written, unit = cells.value(parts.digits, mark), find_unit(parts.unit), meaning.unit
    if found is not None and written and unit and written.dimension == unit.dimension:
        found = float(f"{found * written.scale / unit.scale:.12g}")
    elif found is None or parts.unit or abs(found) > 2**53:
        return text
    return int(found) if found.is_integer() else found
