"""One column of a table: its cells as text, as numbers in SI, or as the values of a knob."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from power.cells import DecimalMark, Numeral, is_blank, number, numeral, read_cell
from power.errors import InputError
from power.headers import Header
from power.quantities import Unit, find_unit
from power.text import printable
from targets.knobs import BACKENDS, CLOCKS, LAYOUTS, Floats, Ints, Knob, Value, is_own

_SAMPLE = 2000
_FAILED = re.compile(
    r"(fail|crash|error|time[d ]*out|oom|out of memory|hang|hung|hard ?fault|does ?n.?t|no fit)",
    re.IGNORECASE,
)
_SETTINGS = (*BACKENDS, *LAYOUTS, "sram", "flash", "none", "sleep", "deep_sleep", "on", "off")


def says_failed(cell: str) -> bool:
    return bool(_FAILED.search(cell))


@dataclass(frozen=True, eq=False)
class Field:
    header: Header
    cells: Sequence[str]
    lines: Sequence[int]
    """These are the cells' rows in the file."""

    @cached_property
    def sample(self) -> list[str]:
        """These cells show what it holds. Blanks and reports of failure are not among them."""
        stated = (cell for cell in self.cells if not is_blank(cell) and not says_failed(cell))
        return list(islice(stated, _SAMPLE))

    @cached_property
    def numerals(self) -> list[Numeral]:
        """These are the sample's numbers. A column of words has none."""
        found = list(filter(None, map(numeral, self.sample)))
        return found if 2 * len(found) >= len(self.sample) else []

    @cached_property
    def cell_units(self) -> set[Unit | None]:
        return {find_unit(parts.unit) for parts in self.numerals}

    @property
    def unit(self) -> Unit | None:
        """The unit is the header's, or else the smallest in the cells."""
        if self.header.unit:
            return self.header.unit
        return min(filter(None, self.cell_units), key=lambda u: (u.scale, u.symbol), default=None)

    def fault(self, cell: str, problem: str) -> InputError:
        place = f'row {self.lines[self.cells.index(cell)]}, column "{self.header.text}"'
        return InputError(f'{place}: "{printable(cell[:60])}" {problem}')

    def numbers(self, unit: Unit | None, mark: DecimalMark) -> tuple[Floats, Floats]:
        """Return each cell's value and spread in SI. A blank or a report of failure is NaN."""
        if mark == ".":
            with suppress(ValueError):
                plain = np.array(self.cells, dtype=float)
                if np.all(np.abs(plain) < 1e100):
                    return plain * (unit.scale if unit else 1.0), np.zeros(len(plain))
        read = {cell: self._number(cell, unit, mark) for cell in dict.fromkeys(self.cells)}
        value, spread = np.array([read[cell] for cell in self.cells]).T
        return value, spread

    def _number(self, cell: str, unit: Unit | None, mark: DecimalMark) -> tuple[float, float]:
        found, parts = read_cell(cell, unit, mark), numeral(cell)
        if np.isnan(sum(found)) and not is_blank(cell) and not says_failed(cell):
            if parts and parts.unit and unit:
                raise self.fault(cell, f"is not a {unit.dimension}; write it in {unit.symbol}")
            raise self.fault(cell, "is not a number; correct it, or leave it blank")
        if parts and not parts.unit and not self.header.unit and len(self.cell_units) > 2:
            raise self.fault(cell, "has no unit, and the others differ in theirs; add it")
        return found

    def knob(self, name: str, unit: Unit | None, mark: DecimalMark) -> tuple[Knob, Ints]:
        """Return the knob, and each row's index into its values."""
        counts = Counter(self.cells)
        read = {cell: self._setting(cell, name, unit, mark) for cell in counts}
        # Texts that differ only in letter case are one value, in its commonest spelling.
        spelling = {
            str(read[cell]).casefold(): read[cell] for cell, _ in counts.most_common()[::-1]
        }
        read = {cell: spelling[str(value).casefold()] for cell, value in read.items()}
        knob = Knob(name, tuple(dict.fromkeys(read.values()))).in_order()
        index = {value: code for code, value in enumerate(knob.values)}
        codes = {cell: index[value] for cell, value in read.items()}
        return knob, np.fromiter(map(codes.__getitem__, self.cells), np.int32, len(self.cells))

    def _setting(self, cell: str, name: str, unit: Unit | None, mark: DecimalMark) -> Value:
        if name in CLOCKS:
            if not (hertz := self._number(cell, unit, mark)[0]) > 0:
                raise self.fault(cell, "is not a clock; give every row its own")
            return float(f"{hertz:.12g}")
        # A spreadsheet puts an apostrophe before text that looks like a formula.
        text = unicodedata.normalize("NFC", re.sub(r"^'(?=[=+\-@])", "", cell))
        word = re.sub(r"[- ]+", "_", unicodedata.normalize("NFKC", text).lower().rstrip("."))
        if word in _SETTINGS and (name == "backend" or not is_own(name)):
            return word
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
        parts = numeral(text)
        # A leading zero marks a label, such as the mask 0101.
        if parts is None or parts.spread or re.match(r"0\d", text):
            return text
        found = None if parts.unit else number(parts.digits, mark)
        if parts.unit and unit:
            found = float(f"{read_cell(text, unit, mark)[0] / unit.scale:.12g}")
        if found is None or not abs(found) <= 2**53:
            return text
        return int(found) if found.is_integer() else found
