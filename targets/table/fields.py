"""One column of a table: its cells as text, as numbers in SI, or as the values of a knob."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

from power.cells import DecimalMark, Numeral, is_blank, number, numeral, read_cell
from power.errors import InputError
from power.headers import Header, header_of
from power.quantities import NUMBER, Unit, find_unit
from power.text import printable
from targets.knobs import BACKENDS, CLOCKS, LAYOUTS, Floats, Ints, Knob, Value, is_own
from targets.table.annotations import GUESSED, MARK

_SAMPLE = 2000
WRONG_OUTPUT = re.compile(
    r"(wrong|incorrect|bad)[ _](output|result)|outputs?[ _](\w+ ){0,5}(differ|wrong|mismatch)", re.I
)
_FAILED = re.compile(
    r"(?<![a-z])(?<!no )(?<!without )(fail|crash|error|time[d _]*out|oom\b|out of memory|hang|hung"
    r"|(hard|bus|seg|usage|mem)? ?fault|does ?n.?t|no fit|n(ot?)? ?ok\b|invalid|abort|overflow"
    r"|mismatch|wrong|incorrect|broken|bad\b|ko\b|dnf\b|garbage|corrupt|unstable|unreliable)",
    re.IGNORECASE,
)
_COMPARISON = re.compile(r"[\d.] ?[%x×](?!\w)|(?<!\w)[x×] ?\d")
_MULTIPLES = {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9}
VERSIONS = {"version", "ver", "rev", "revision", "release", "sdk"}
_SETTINGS = (*BACKENDS, *LAYOUTS, "sram", "flash", "none", "sleep", "deep_sleep", "on", "off")


def says_failed(cell: str) -> bool:
    return bool(_FAILED.search(cell) or WRONG_OUTPUT.search(cell))


@dataclass(frozen=True, eq=False)
class Field:
    header: Header
    cells: Sequence[str]
    lines: Sequence[int]
    """These are the cells' rows in the file."""
    beyond: bool = False
    """It stands to the right of the last header."""
    is_remark: bool = False
    """It is not in the file, but made of the titles between rows or the remarks in cells."""
    alias: str = ""
    """Flags name it so, where its header would not do."""
    source: "Field | None" = None
    """It is made of the remarks on this column."""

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

    @property
    def is_wordy(self) -> bool:
        spaces = sum(cell.count(" ") for cell in self.sample)
        return not self.numerals and spaces > 3 * len(self.sample) > 0

    @cached_property
    def cell_units(self) -> set[Unit | None]:
        return {find_unit(parts.unit.rstrip(".")) for parts in self.numerals}

    @cached_property
    def _has_mixed_prefixes(self) -> bool:
        """Counts such as `900`, `135K` and `1.2M` must be brought to one scale."""
        return len({parts.unit for parts in self.numerals}) > 1

    @property
    def unit(self) -> Unit | None:
        """The unit is the header's, or else the smallest in the cells."""
        if self.header.unit:
            return self.header.unit
        return min(filter(None, self.cell_units), key=lambda u: (u.scale, u.symbol), default=None)

    def fault(self, cell: str, problem: str) -> InputError:
        place = f'row {self.lines[self.cells.index(cell)]}, column "{self.header.text}"'
        return InputError(f'{place}: "{printable(cell[:60])}" {problem}')

    def naming(self, *meanings: str) -> str:
        """Return the flags that would give the column each of these meanings."""
        flags = (f'--column "{self.alias or self.header.text}={meaning}"' for meaning in meanings)
        return f"{' or '.join(flags)} (in a study, under [target.columns])"

    def replacing(self, cell: str, *texts: str) -> str:
        """Return the flags that would read each of these texts in place of a cell."""
        place = f"{self.alias or self.header.text}:{printable(cell[:200])}"
        flags = (f'--cell "{place}={text}"' for text in texts)
        return f"{' or '.join(flags)} (in a study, under [target.cells])"

    def ask(self, problem: str, *meanings: str) -> InputError:
        name = self.header.text or self.alias
        return InputError(
            f'column "{name}" {problem}; say what it is with {self.naming(*meanings)}'
        )

    def unreadable(self, cell: str, problem: str) -> InputError:
        """Make the error for a cell that a flag can blank or correct."""
        advice = f"correct it, or leave it out with {self.replacing(cell, '')}"
        return self.fault(cell, f"{problem}; {advice}, or put its value after the =")

    def filled(self) -> "Field":
        """Return the column with each blank replaced by the cell above it."""
        above = ""
        return replace(self, cells=[above := cell or above for cell in self.cells])

    def remarks(self, footnotes: Mapping[str, str]) -> "Field | None":
        """Return its footnotes, and the remarks in its numbers as in `2.1 (int8)`, as a column."""
        written = "".join([self.header.text, *self.cells])
        if not (MARK.search(written) or (self.numerals and re.search(r"[(\[@]", written))):
            return None
        remarks = {cell: self._remark(cell, footnotes) for cell in set(self.cells)}
        if not any(remarks.values()):
            return None
        header = header_of(1000 + self.header.index, " ".join(["remark on", *self.header.words]))
        texts = [remarks[cell] for cell in self.cells]
        return Field(header, texts, self.lines, is_remark=True, source=self)

    def _remark(self, cell: str, footnotes: Mapping[str, str]) -> str:
        parts = numeral(cell) if self.numerals else None
        text = parts.remark if parts else ""
        if says_failed(text) or (_COMPARISON.search(text) and not GUESSED.search(text)):
            text = ""
        marks = MARK.findall(cell if is_blank(cell) else f"{cell} {self.header.text}")
        texts = [text, *(footnotes.get(mark, "") for mark in marks)]
        if parts and not any(texts) and MARK.search(cell):
            return "a mark whose footnote was not found"
        return "; ".join(filter(None, texts))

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
                raise self.unreadable(cell, f"is not a {unit.dimension}")
            raise self.unreadable(cell, "is not a number")
        if parts and not unit and self._has_mixed_prefixes:
            factor = _MULTIPLES.get(parts.unit, 1.0)
            found = found[0] * factor, found[1] * factor
        if parts and says_failed(parts.remark):
            return math.nan, 0.0
        others = re.findall(rf"(?<![\w.-]){NUMBER} ?([^\W\d]*|%)", parts.remark) if parts else []
        if unit and any(
            not one or ((u := find_unit(one)) and u.dimension == unit.dimension) for one in others
        ):
            raise self.unreadable(cell, f"holds more than one {unit.dimension}")
        if parts and not parts.unit and not self.header.unit and len(self.cell_units) > 2:
            raise self.unreadable(cell, "has no unit, and the others differ in theirs")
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
            if not (hertz := read_cell(cell, unit, mark)[0]) > 0:
                flags = self.naming("knob") if cell else self.naming("fill", "knob")
                raise self.fault(cell, f"is not a clock; correct it, or give {flags}")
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
        if parts is None or parts.spread or parts.remark or re.match(r"0\d", text):
            return text
        if VERSIONS & set(self.header.words) and re.search(r"\.\d+0$", text):  # 1.10 is not 1.1
            return text
        found = None if parts.unit else number(parts.digits, mark)
        if parts.unit and unit:
            found = float(f"{read_cell(text, unit, mark)[0] / unit.scale:.12g}")
        if found is None or not abs(found) <= 2**53:
            return text
        return int(found) if found.is_integer() else found
