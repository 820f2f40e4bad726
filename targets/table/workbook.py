"""The rows of an xlsx sheet, as the text that a person sees in it."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from power.errors import InputError, choices_hint
from power.quantities import find_unit

MAX_UNPACKED = 100 * 2**20
_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})"')


def read_sheet(
    path: Path, name: str | None, most_rows: int, most_columns: int
) -> tuple[str, list[list[str]]]:
    """Return the sheet's name and rows, with one more than the most allowed if it has more."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED:
                raise InputError(f"unpacks to over {MAX_UNPACKED >> 20} MiB; save the sheet as CSV")
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            sheet = _chosen(book.worksheets, name)
            rows = list(_rows(sheet, most_rows + 1, most_columns + 1))
            _fill_merged(sheet, rows)
            return sheet.title, rows
    except InputError:
        raise
    except Exception:  # openpyxl passes on whatever its parsers raise.
        raise InputError("not a readable xlsx workbook; save it again as xlsx or CSV") from None


def _chosen(sheets: list[Any], name: str | None) -> Any:
    if name is not None:
        found = [sheet for sheet in sheets if sheet.title.casefold() == name.casefold()]
        if not found:
            raise InputError(f"no sheet {name}; {choices_hint(name, [s.title for s in sheets])}")
        return found[0]
    found = [
        sheet
        for sheet in sheets
        if sheet.sheet_state == "visible"
        and sum(sum(map(bool, row)) > 1 for row in _rows(sheet, 100, 100)) > 1
    ]
    if len(found) > 1:
        titles = ", ".join(sheet.title for sheet in found)
        raise InputError(f"several sheets hold a table; choose one with --sheet: {titles}")
    return (found or sheets)[0]


def _rows(sheet: Any, height: int, width: int) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some programs state the size wrongly.
    for _, cells in zip(range(height), sheet.iter_rows(), strict=False):
        yield [_text(cell) for cell in cells[:width]]


def _text(cell: Any) -> str:
    content = cell.value
    if isinstance(content, bool):
        return str(content).lower()
    if not isinstance(content, int | float):
        return "" if content is None else str(content).strip()
    style = cell.number_format or ""
    quoted = "".join(re.findall(r'"([^"]*)"|$', style)).strip()
    unit = quoted if find_unit(quoted) else ""
    if "%" in style and not unit and "\\%" not in style:
        content, unit = content * 100, "%"
    # A fourth decimal keeps 1.234 from being taken for thousands.
    digits = re.sub(r"(\.\d{3})$", r"\g<1>0", f"{content:.15g}")
    return f"{digits} {unit}".strip()


def _fill_merged(sheet: Any, rows: list[list[str]]) -> None:
    """A cell merged down several rows belongs to each of them."""
    from openpyxl.utils import column_index_from_string

    with sheet._get_source() as source:  # A sheet that is read as a stream does not list them.
        ranges = _MERGED.findall(source.read())
    filled: dict[int, int] = {}
    for column, top, bottom in sorted(
        (column_index_from_string(letters.decode()) - 1, int(top), int(bottom))
        for letters, top, bottom in ranges
    ):
        if filled.get(column, 0) < top <= len(rows) and column < len(rows[top - 1]):
            filled[column] = bottom
            for row in rows[top:bottom]:
                row += [""] * (column + 1 - len(row))
                row[column] = rows[top - 1][column]
