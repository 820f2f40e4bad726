"""Delimited text as people save it: its encoding, its rows, and the header among its titles."""

import csv
import gc
import io
import logging
import re
import sys
from collections import Counter
from collections.abc import Callable
from itertools import pairwise, zip_longest
from typing import TYPE_CHECKING

from power.cells import is_blank, is_value
from power.errors import InputError
from power.headers import Header, bare_unit, header_of

if TYPE_CHECKING:
    from bs4 import UnicodeDammit

# It would warn of every empty file, ahead of our own message.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())

Row = list[str]
Vocabulary = Callable[[Header], object]
"""It tells whether a reader knows what a header means."""

HEADER_WITHIN = 600
"""The header is among this many rows at the top."""
_SEPARATORS = "\t;,|"
_HINT = re.compile(r'\s*"?sep=(.)"?\s*$', re.IGNORECASE)
_COMMENT = re.compile(r'^\s*"?(#+|//)\s*')


def decoded(data: bytes) -> "UnicodeDammit":
    """Decode bytes by their byte order mark, or else as UTF-8, or else as Windows-1252."""
    from bs4 import UnicodeDammit  # It takes a tenth of a second to import.

    return UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])


def text_of(data: bytes) -> str:
    """Return a file's text, with LF for every kind of line end."""
    text = decoded(data).unicode_markup or ""
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").rstrip("\x1a")


def is_comment(line: str) -> bool:
    """Tell whether a line is a comment, or the `sep=;` that tells Excel the separator."""
    return bool(_COMMENT.match(line) or _HINT.match(line))


def rows_of(text: str, separator: str) -> list[Row]:
    """Return each row's cells, unquoted and trimmed. A space stands for any run of blanks."""
    if separator == " ":
        text = re.sub(r"[ \t]+(?=[\[(])", "\xa0", text).replace("\t", " ")
        text = "\n".join(line.strip() for line in text.split("\n"))
    # A StringIO takes four bytes a character, and most cells of a large table recur.
    lines = io.TextIOWrapper(io.BytesIO(text.encode(errors="replace")), "utf-8")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    gc.disable()  # It would walk through a million rows again and again.
    try:
        if "\xa0" in text:
            return [[cell.replace("\xa0", " ").strip() for cell in row] for row in reader]
        return [list(map(sys.intern, map(str.strip, row))) for row in reader]
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}; check its quotes") from None
    finally:
        gc.enable()


def separator_of(text: str) -> str:
    """Return the separator that splits the most lines alike, whatever titles surround them."""
    lines = text[:100_000].split("\n")[:300]
    if hint := _HINT.match(lines[0]):
        return hint[1]
    body = "\n".join(line for line in lines if line.strip() and not is_comment(line))

    def agreement(separator: str) -> int:
        try:
            widths = Counter(len(row) for row in rows_of(body, separator) if len(row) > 1)
        except InputError:
            return 0
        return max(widths.values(), default=0)

    scores = {separator: agreement(separator) for separator in _SEPARATORS}
    best = max(scores.values())
    if best * 3 < body.count("\n") + 1 <= 2 * agreement(" "):
        return " "
    # Where it is close, commas are more likely to be decimal than the others are to be text.
    return next((s for s, score in scores.items() if score >= 0.7 * best > 0), ",")


def width_of(row: Row) -> int:
    return max((n + 1 for n, cell in enumerate(row) if cell), default=0)


def is_sample(row: Row) -> bool:
    """Tell whether a row starts with a value, or holds mostly values."""
    values = [is_value(cell) for cell in row if cell]
    return any(values) and not is_comment(row[0]) and (values[0] or 2 * sum(values) > len(values))


def _is_units(row: Row) -> bool:
    stated = [cell for cell in row if not is_blank(cell.strip("[]()"))]
    known = sum(bare_unit(cell) is not None for cell in stated)
    return 2 * known > len(stated) and not any(map(is_value, stated))


def _joined(upper: Row, lower: Row, knows: Vocabulary) -> Row:
    """Join a header of two rows, such as `Power [mW]` above `active` and `average`."""
    joined, group = [], ""
    for above, below in zip_longest(upper, lower, fillvalue=""):
        group = above or group
        top, bottom = header_of(0, group), header_of(0, below)
        adds = not bottom.unit if top.unit else bottom.unit and knows(top)
        joined.append(f"{below} {group}" if below and adds and below != group else below or above)
    return joined


def _with_units(rows: dict[int, Row]) -> tuple[dict[int, Row], dict[int, int]]:
    """Join each row of units to the names above it. Also return the last row of each such pair."""
    joined, ends = dict(rows), {}
    for above, index in pairwise(rows):
        names, units = rows[above], rows[index]
        if above in joined and _is_units(units) and width_of(names) >= min(width_of(units), 2):
            symbols = (cell.strip("[]() ") if bare_unit(cell) else "" for cell in joined.pop(index))
            pairs = zip_longest(names, symbols, fillvalue="")
            joined[above] = [
                f"{n} [{u}]" if u and not header_of(0, n).unit else n for n, u in pairs
            ]
            ends[above] = index
    return joined, ends


def _completed(
    rows: dict[int, Row], at: int, known: dict[int, int], knows: Vocabulary
) -> tuple[Row, int]:
    """Add a second row of names to the header in row `at`, and return the last of the two."""
    names, below = rows[at], next((index for index in rows if index > at), -1)
    second = rows[below] if below in known else []
    fills = any(cell and not name for name, cell in zip_longest(names, second))
    spans = any(name and name == after for name, after in pairwise(names))
    if second and (fills or spans) and not any(map(is_value, second)):
        return _joined(names, second, knows), below
    return _joined(rows[at - 1], names, knows) if known.get(at - 1) else names, at


def find_header(top: list[Row], knows: Vocabulary) -> tuple[Row, int]:
    """Return the columns' names, if there are any, and the index of the row below them.

    The header is the row with the most known names, if it is as wide as the data. Among equals it
    is the last one above the first data.
    """
    rows, ends = _with_units({n: row for n, row in enumerate(top[:HEADER_WITHIN]) if any(row)})
    data = [n for n, row in rows.items() if n not in ends and any(map(is_value, row))]
    usual = sorted((rows[n] for n in data), key=width_of)[len(data) // 2] if data else ["", ""]
    numbers = (n for n in data if all(map(is_value, filter(None, rows[n]))))
    first_numbers, scores = next(numbers, len(top)), {}
    known: dict[int, int] = {}
    for index, row in rows.items():
        filled = [cell for cell in row if not is_blank(cell)]
        words = [cell for cell in filled if index in ends or not is_value(cell)]
        values = len(filled) - len(words)
        is_indexed = len(row) == 2 and not row[0]  # pandas gives its index no name.
        is_long = any(is_value(one) and bare_unit(after) for one, after in pairwise(row))
        if len(words) + is_indexed < max(values + 1, min(len(usual), 2)) or is_long:
            continue
        rows[index] = [_COMMENT.sub("", row[0]), *row[1:]]
        known[index] = count = sum(bool(knows(header_of(0, cell))) for cell in words[:300])
        fits = len(row) == len(usual) or width_of(row) == width_of(usual)
        if count > 1 or index < first_numbers:
            next_data = next((n for n in data if n > index), len(top))
            scores[index] = ((count - values) * fits + (count > 1), count, fits, -next_data)
    if not scores:
        return [], 0
    best = max(scores, key=lambda index: (*scores[index], index if data else -index))
    names, last = _completed(rows, best, known, knows)
    return names, ends.get(last, last) + 1
