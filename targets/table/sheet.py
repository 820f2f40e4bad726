"""Finds the table in a file: its header, and its rows among titles, notes and blanks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path

from power.delimited import is_comment, rows_of, separator_of, text_of
from power.errors import InputError
from targets.table import cells
from targets.table.field import Field
from targets.table.headers import Header, bare_unit, guess, lacking_unit
from targets.table.workbook import read_sheet

MAX_ROWS = 2**20
"""As in a spreadsheet."""
MAX_COLUMNS = 256
MAX_CELLS = 25_000_000
MAX_BYTES = 256 * 2**20
_HEADER_WITHIN = 200
_TOTALS = frozenset({"total", "totals", "sum", "average", "avg", "mean", "median"})


@dataclass(frozen=True, eq=False)
class Sheet:
    fields: list[Field]
    lines: Sequence[int]
    """Where each row is in the file."""
    name: str = ""
    separator: str = ""
    left_out: Sequence[int] = ()
    """The rows below the header that are notes or totals."""
    turned: bool = False

    def without(self, rows: set[int]) -> "Sheet":
        if not rows:
            return self
        kept = [row for row in range(len(self.lines)) if row not in rows]
        lines = [self.lines[row] for row in kept]
        fields = [Field(f.header, [f.cells[row] for row in kept], lines) for f in self.fields]
        left_out = sorted([*self.left_out, *(self.lines[row] for row in rows)])
        return replace(self, fields=fields, lines=lines, left_out=left_out)


def open_sheet(path: Path, name: str | None) -> Sheet:
    if not path.is_file():
        raise InputError("no such file; give the path of a CSV, TSV or xlsx file")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"larger than {MAX_BYTES >> 20} MiB; split it")
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{error.strerror}; close it in other programs, or copy it") from None
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError("an old or encrypted Excel file; save it as plain xlsx or CSV")
    if data.startswith(b"PK\x03\x04"):
        name, rows = read_sheet(path, name, MAX_ROWS, MAX_COLUMNS)
        return replace(_upright(rows), name=name)
    if name is not None:
        raise InputError(f"only a workbook has sheets; leave out the sheet {name}")
    text = text_of(data).replace("\0", "")
    separator = separator_of(text)
    _check_size(text.count("\n"), 0, text.count(separator))
    return replace(_upright(rows_of(text, separator)), separator=separator)


def _check_size(height: int, width: int, count: int) -> None:
    sizes = (
        (height, MAX_ROWS, "rows"),
        (width, MAX_COLUMNS, "columns"),
        (count, MAX_CELLS, "cells"),
    )
    for size, most, noun in sizes:
        if size > most:
            raise InputError(f"has more than {most:,} {noun}; split it")


def _filled(row: Sequence[str]) -> list[str]:
    return [cell for cell in row if cell]


def _is_units(row: list[str]) -> bool:
    stated = [cell for cell in row if not cells.is_blank(cell.strip("[]()"))]
    known = sum(bare_unit(cell) is not None for cell in stated)
    return 2 * known > len(stated) and not any(map(cells.amount, stated))


def _recognised(row: list[str]) -> tuple[int, int]:
    """How much a row looks like a header."""
    texts = _filled(row[: MAX_COLUMNS + 1])
    if len(texts) < 2 or 2 * sum(cells.amount(text) is not None for text in texts) >= len(texts):
        return 0, 0
    headers = [Header.of(text) for text in texts if not cells.amount(text)]
    known = (lacking_unit(h) or guess(h, h.unit).role not in ("unknown", "note") for h in headers)
    return sum(map(bool, known)), len(texts)


def _joined(upper: list[str], lower: list[str]) -> list[str]:
    """A header in two rows, as in `Power [mW]` above `active` and `average`."""
    joined, group = [], ""
    for above, below in zip_longest(upper, lower, fillvalue=""):
        group = above or group
        top, bottom = Header.of(group), Header.of(below)
        adds = (top.unit and not bottom.unit) or (lacking_unit(top) and bottom.unit)
        joined.append(f"{below} {group}" if below and adds and below != group else below or above)
    return joined


def _header(rows: list[list[str]]) -> tuple[list[str], int]:
    """The headers, and the index of the first row below them."""
    top = [index for index, row in enumerate(rows[:_HEADER_WITHIN]) if any(row)]
    # A lone row of units, such as `MHz,ms`, is a header too.
    scores = [
        _recognised(rows[i]) if i == top[0] or not _is_units(rows[i]) else (0, 0) for i in top
    ]
    if max(scores, default=(0, 0)) == (0, 0):
        raise InputError(
            "found no header; above the numbers, name each column and its unit, "
            'as in "core_clock [MHz],latency [ms],average_power [mW]"'
        )
    at = scores.index(max(scores))
    header, end = rows[top[at]], top[at] + 1
    below = [rows[index] for index in top[at + 1 : at + 3]]
    if below and _continues(header, below[0]):
        header, end, at = _joined(header, below.pop(0)), top[at + 1] + 1, at + 1
    elif at and top[at - 1] == top[at] - 1 and scores[at - 1][0]:
        header = _joined(rows[top[at - 1]], header)
    if below and _is_units(below[0]):
        units = (cell.strip("[]() ") if bare_unit(cell) else "" for cell in below[0])
        pairs = zip_longest(header, units, fillvalue="")
        header = [f"{n} [{u}]" if u and not Header.of(n).unit else n for n, u in pairs]
        end = top[at + 1] + 1
    return header, end


def _continues(header: list[str], row: list[str]) -> bool:
    fills = any(cell and not name for name, cell in zip_longest(header, row, fillvalue=""))
    return (
        fills and _recognised(row)[1] > 0 and not any(map(cells.amount, row)) and not _is_units(row)
    )


def _upright(rows: list[list[str]]) -> Sheet:
    """A table with a row for each quantity, and a column for each measurement, is turned."""
    if len(rows) <= _HEADER_WITHIN:
        across = max((_recognised(row)[0] for row in rows), default=0)
        down = [row[0] if row else "" for row in rows]
        with_units = sum(
            Header.of(text).unit is not None for text in down if not cells.amount(text)
        )
        if with_units >= 2 and not across:
            wide = [row for row in rows if len(_filled(row)) > 1]
            turned = [list(column) for column in zip_longest(*wide, fillvalue="")]
            return replace(_table(turned), turned=True)
    return _table(rows)


def _table(rows: list[list[str]]) -> Sheet:
    names, start = _header(rows)
    again = rows[start - 1]
    body, lines, left_out = [], [], []
    for line, row in enumerate(rows[start:], start + 1):
        first = next(filter(None, row), "")
        if first[:1].isdigit() or not (_is_aside(first, row) or row == again):
            body.append(row)
            lines.append(line)
        elif first.strip("-:`= "):
            left_out.append(line)
    if not body:
        raise InputError("has a header but no rows; add a row for each measurement")
    width = max(len(names), *(len(row) for row in body if len(row) > len(names)), 0)
    _check_size(len(rows) - 1, width, width * len(body))
    columns = zip_longest(names, zip_longest(*body, fillvalue=""), fillvalue="")
    fields = [
        Field(Header.of(str(name).lstrip("# ") or str(name)), column, lines)
        for name, column in columns
        if any(column)
    ]
    _check_overflow(names, body, lines)
    return Sheet(fields, lines, left_out=left_out)


def _is_aside(first: str, row: list[str]) -> bool:
    """A blank row, a rule, a comment or a total."""
    if not first.strip("-:`= ") and all(map(cells.is_blank, (cell.strip("`=") for cell in row))):
        return True
    return first.casefold().rstrip(":") in _TOTALS or (
        is_comment(first) and not re.fullmatch(r"#\d+", first) and not cells.is_blank(first)
    )


def _check_overflow(names: list[str], body: list[list[str]], lines: list[int]) -> None:
    named = max(index for index, name in enumerate(names) if name) + 1
    for line, row in zip(lines, body, strict=True):
        if len(row) > named and any(map(cells.amount, row[named:])):
            raise InputError(
                f"row {line} has a number beyond the last header; name that column, or if commas "
                "are both separator and decimal mark, save the table with semicolons"
            )
