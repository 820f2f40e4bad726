"""One column of a table, as text."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from power.errors import InputError
from power.quantities import Unit, find_unit
from targets.table.cells import Amount, amount, is_blank, says_failed, visible
from targets.table.headers import Header, lacking_unit

_SAMPLE = 2000


@dataclass(frozen=True, eq=False)
class Field:
    header: Header
    cells: Sequence[str]
    lines: Sequence[int]
    """Where each cell is in the file."""

    @cached_property
    def sample(self) -> list[str]:
        """Enough cells to tell what it holds, without blanks and reports of failure."""
        stated = (cell for cell in self.cells if not is_blank(cell) and not says_failed(cell))
        return list(islice(stated, _SAMPLE))

    @cached_property
    def amounts(self) -> list[Amount]:
        """The sample's numbers; none if this is a column of words."""
        found = list(filter(None, map(amount, self.sample)))
        return found if 2 * len(found) >= len(self.sample) else []

    @cached_property
    def unit(self) -> Unit | None:
        """The header's, or else that of the cells."""
        if self.header.unit:
            return self.header.unit
        units = {unit for parts in self.amounts if (unit := find_unit(parts.unit))}
        if len(units) > 1 and lacking_unit(self.header):
            for cell in self.sample:
                if (parts := amount(cell)) and not parts.unit:
                    raise self.fault(cell, "has no unit, and the others differ in theirs; add it")
        return min(units, key=lambda unit: (unit.scale, unit.symbol), default=None)

    def fault(self, cell: str, problem: str) -> InputError:
        line = self.lines[self.cells.index(cell)]
        return InputError(
            f'row {line}, column "{self.header.text}": "{visible(cell[:60])}" {problem}'
        )
