"""The sheets of an xlsx workbook, as the text that a person sees in them."""

import io
import re
import warnings
import zipfile
from typing import Any

import openpyxl

from power.delimited import Row
from power.errors import InputError
from power.quantities import find_unit

MAX_UNPACKED = 100 * 2**20
_MAX_CELLS = 3_000_000


def sheets_in(data: bytes, name: str) -> list[tuple[str, list[Row]]]:
    """Return the title and rows of the sheet with this name, or else of each visible one."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED:
                raise InputError(f"unpacks to over {MAX_UNPACKED >> 20} MiB; save the sheet as CSV")
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(io.BytesIO(data), data_only=True, keep_links=False)
    except InputError:
        raise
    except Exception:  # openpyxl passes on whatever its parsers raise.
        raise InputError("not a readable xlsx workbook; save it again as xlsx or CSV") from None
    named = [sheet for sheet in book.worksheets if sheet.title.casefold() == name.casefold()]
    visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    return [(sheet.title, _rows(sheet)) for sheet in named or visible]


def _rows(sheet: Any) -> list[Row]:
    if sheet.max_row * sheet.max_column > _MAX_CELLS:
        raise InputError(f"{sheet.title} spans over {_MAX_CELLS:,} cells; save it as CSV")
    rows = [[_text(cell) for cell in cells] for cells in sheet.iter_rows()]
    for merged in sheet.merged_cells.ranges:  # A cell merged down several rows is in each of them.
        for row in rows[merged.min_row : merged.max_row]:
            row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    return rows


def _text(cell: Any) -> str:
    content = cell.value
    if content is not None and cell.font.strike:
        return "# struck out" if cell.column == 1 else ""
    if isinstance(content, bool) or not isinstance(content, int | float):
        return "" if content is None else str(content).strip()
    style = cell.number_format or ""
    quoted = "".join(re.findall(r'"([^"]*)"|$', style)).strip()
    unit = quoted if find_unit(quoted) else ""
    if "%" in style and not unit and "\\%" not in style:
        content, unit = content * 100, "%"
    # A fourth decimal keeps 1.234 from being taken for thousands.
    digits = re.sub(r"(\.\d{3})$", r"\g<1>0", f"{content:.15g}")
    return f"{digits} {unit}".strip()
