"""Finds the table in a file: its columns, without the titles, comments and totals around them."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path

from power.cells import DecimalMark, decimal_mark, is_blank, numeral
from power.delimited import Row, Vocabulary, find_header, is_comment, rows_of, separator_of, text_of
from power.errors import InputError
from power.headers import header_of
from power.text import printable
from targets.table.fields import Field
from targets.table.workbook import read_sheet

MAX_BYTES = 256 * 2**20
LIMITS = {"rows": 2**20, "columns": 256, "cells": 25_000_000}
TOTALS = ("total", "totals", "sum", "whole model")
_MOST_TURNED = 200


@dataclass(frozen=True, eq=False)
class Sheet:
    fields: list[Field]
    """There are none if no header was found."""
    separator: str
    readings: list[str]
    """These say where the table was found, and what was left out."""

    def mark(self, fields: Iterable[Field], question: str, default: bool = False) -> DecimalMark:
        """Return the decimal mark of these columns, or ask the question about one of its cells."""
        marked = {
            cell: field
            for field in fields
            for cell in islice((cell for cell in field.cells if "." in cell or "," in cell), 2000)
            if numeral(cell)
        }
        if (mark := decimal_mark(marked, self.separator)) or default:
            return mark or "."
        cell = max(marked, key=lambda cell: "," in cell)
        raise marked[cell].fault(cell, question)


def open_sheet(
    path: Path, name: str | None, knows: Vocabulary, is_note: Callable[[Row], bool] | None = None
) -> Sheet:
    """`is_note` is given the cells of a row that are not empty, and says whether to skip it."""
    name, separator, rows = _rows(path, name)
    readings = [f'from the sheet "{printable(name)}"'] if name else []
    if _is_turned(rows, knows):
        wide = [row for row in rows if sum(map(bool, row)) > 1]
        rows = [list(column) for column in zip_longest(*wide, fillvalue="")]
        readings.append("each column of the file is read as a row")
    names, start = find_header(rows, knows)
    if not names:
        return Sheet([], separator, readings)
    body, left_out = {}, []
    for line, row in enumerate(rows[start:], start + 1):
        filled = [cell for cell in row if cell]
        if all(map(is_blank, filled)):
            continue
        if row == rows[start - 1] or _is_aside(filled[0]) or (is_note and is_note(filled)):
            left_out.append(str(line))
        else:
            body[line] = row
    if left_out:
        more = ", ..." if len(left_out) > 8 else ""
        readings.append(f"left out as notes: row {', '.join(left_out[:8])}{more}")
    return Sheet(_fields(names, body), separator, readings)


def _rows(path: Path, name: str | None) -> tuple[str, str, list[Row]]:
    """Return the sheet's name, the separator and the rows."""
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
        name, rows = read_sheet(path, name, LIMITS["rows"], LIMITS["columns"])
        _check_size(rows=len(rows) - 1)
        return name, "", rows
    if name is not None:
        raise InputError(f"only a workbook has sheets; leave out the sheet {name}")
    text = text_of(data).replace("\0", "")
    separator = separator_of(text)
    _check_size(rows=text.count("\n"), cells=text.count(separator))
    return "", separator, rows_of(text, separator)


def _check_size(**sizes: int) -> None:
    for noun, size in sizes.items():
        if size > LIMITS[noun]:
            raise InputError(f"has more than {LIMITS[noun]:,} {noun}; split it")


def _is_turned(rows: list[Row], knows: Vocabulary) -> bool:
    """Tell whether a table has a row for each quantity, and a column for each measurement."""
    if len(rows) > _MOST_TURNED:
        return False
    across = (header_of(0, name) for name in find_header(rows, knows)[0])
    down = (header_of(0, row[0]) for row in rows if row and not numeral(row[0]))
    return sum(bool(header.unit) for header in down) >= 2 and not any(map(knows, across))


def _is_aside(first: str) -> bool:
    """Tell whether a row's first cell makes it a total or a comment."""
    if first.casefold().rstrip(":").replace("_", " ") in TOTALS:
        return True
    return is_comment(first) and not re.fullmatch(r"#\d+", first) and not is_blank(first)


def _fields(names: Row, body: dict[int, Row]) -> list[Field]:
    if not body:
        raise InputError("has a header but no rows of numbers; add a row for each measurement")
    width = max(len(names), *map(len, body.values()))
    _check_size(columns=width, cells=width * len(body))
    lines = list(body)
    columns = zip_longest(names, zip_longest(*body.values(), fillvalue=""), fillvalue="")
    fields = [
        Field(header_of(n, str(name)), cells, lines) for n, (name, cells) in enumerate(columns)
    ]
    for field in fields[max(n for n, name in enumerate(["#", *names]) if name) :]:
        if cell := next(filter(numeral, field.cells), None):
            raise field.fault(
                cell,
                "is beyond the last header; name that column, or if commas are both separator "
                "and decimal mark, save the table with semicolons",
            )
    return [field for field in fields if any(field.cells)]
