"""Delimited text as people save it: encodings, separators, decimal commas, headers with units."""

import codecs
import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

from power.errors import InputError
from power.quantities import Unit, find_unit

DecimalMark = Literal[".", ","]

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_SEPARATORS = "\t;,|"
_HINT = re.compile(r'\s*"?sep=(.)"?\s*$', re.IGNORECASE)
_COMMENT = re.compile(r'\s*"?(#|//)')
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[ '’](?=\d{3}(?!\d))")
_BRACKETED = re.compile(r"[\[(]([^\[\]()]*)[\])]")
_SUFFIXED = re.compile(r"(.*?\S)(?:\s+in\s+|\s*[/,_]\s*|\s+)([^\s/,_]+)")


def encoding_of(head: bytes) -> str:
    """The encoding of a file, from its first bytes."""
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    for zeros, encoding in ((head[1:400:2], "utf-16-le"), (head[:400:2], "utf-16-be")):
        if zeros.count(0) > 0.7 * len(zeros):
            return encoding
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8"


def text_of(data: bytes) -> str:
    """A file's text, with LF for every kind of line end."""
    text = data.decode(encoding_of(data), errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").rstrip("\x1a")


def is_comment(line: str) -> bool:
    """Also true of the `sep=;` line with which Excel is told the separator."""
    return bool(_COMMENT.match(line) or _HINT.match(line))


def rows_of(text: str, separator: str) -> list[list[str]]:
    """Every row's cells, unquoted and trimmed. A space as separator means any run of blanks."""
    if separator == " ":
        text = re.sub(r"[ \t]+(?=[\[(])", "\xa0", text).replace("\t", " ")
        text = "\n".join(line.strip() for line in text.split("\n"))
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        return [[cell.replace("\xa0", " ").strip() for cell in row] for row in reader]
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}; check its quotes") from None


def separator_of(text: str) -> str:
    """The separator that splits the most lines alike, whatever titles and notes surround them."""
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


def _plain(cell: str) -> str:
    cell = unicodedata.normalize("NFKC", cell).replace("−", "-").strip().removeprefix("'")
    return _SPACED_THOUSANDS.sub("", cell)


def number(cell: str, mark: DecimalMark = ".") -> float | None:
    """A cell's value, or None if it is no plain number. Thousands may be grouped."""
    cell, other = _plain(cell), "," if mark == "." else "."
    if other in cell and not _GROUPED[mark].fullmatch(cell):
        return None
    cell = cell.replace(other, "").replace(mark, ".")
    return float(cell) if _NUMBER.fullmatch(cell) else None


def decimal_mark(cells: Iterable[str]) -> DecimalMark | None:
    """The mark that the cells prove. None if all that have one could be thousands, like 1,234."""
    votes: Counter[DecimalMark] = Counter()
    doubtful = False
    for cell in cells:
        if "." in cell or "," in cell:
            point, comma = (number(cell, mark) is not None for mark in (".", ","))
            doubtful |= point and comma
            if point != comma:
                votes["." if point else ","] += 1
    if votes:
        return votes.most_common(1)[0][0]
    return None if doubtful else "."


def split_header(header: str) -> tuple[str, Unit | None]:
    """The name and unit of `name [unit]`, `name (unit)`, `name_unit` or `name / unit`."""
    header = " ".join(unicodedata.normalize("NFKC", header[:300]).split())
    for match in reversed(list(_BRACKETED.finditer(header))):
        if unit := find_unit(match[1].removeprefix("in ")):
            return " ".join(f"{header[: match.start()]} {header[match.end() :]}".split()), unit
    suffixed = _SUFFIXED.fullmatch(header)
    # `latency_min` is a minimum, and `3 ms` is a value.
    if suffixed and suffixed[2].lower() != "min" and not re.search(r"(^|\s)[\d.]+$", suffixed[1]):
        unit = find_unit(suffixed[2])
        if unit:
            return suffixed[1], unit
    return header, None


def words_of(name: str) -> Sequence[str]:
    """The lower-case words of a name, however they are joined: `rxTimestamp`, `rx_timestamp`."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", name).casefold())
