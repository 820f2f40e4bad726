"""The tables in a Markdown or HTML document, as the text that a reader sees in their cells."""

import re
from html.parser import HTMLParser

from markdown_it import MarkdownIt

from power.cells import numeral
from power.delimited import Row
from targets.table.annotations import FOOTNOTE, MARK

_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6", "summary", "caption")
_STRUCK = ("s", "del", "strike")
_UNREAD = (*_STRUCK, "sup", "style", "script")
"""These hold footnote marks, and text that was struck out or is not shown."""
_LONGEST_SPAN = 100
_MOST_NOTES = 100
_RAISE = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


def _mark(raised: str) -> str:
    """Write a footnote's mark as plain text has it. Letters become the raised digits of a code."""
    name = raised.strip(" []()").lower()
    if MARK.fullmatch(name):
        return name
    return (name if name.isdigit() else "".join(str(ord(c)) for c in name[:3])).translate(_RAISE)


class _Tables(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[tuple[str, list[Row]]] = []
        self._heading = ""
        self._text: list[str] = []
        self._unread = self._in_table = self._struck = False
        self._span: tuple[int, int] | None = None
        """The open cell spans this many rows and columns."""
        self._above: dict[tuple[int, int], str] = {}
        """These cells are covered by one from a row above."""
        self.prose: list[list[str]] = []
        """This text follows each table."""
        self._raised = self._is_below_table = False
        self._marks = ""
        """The open cell has these raised footnote marks."""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in ("tr", "td", "th"):
            self._end_cell()
        if tag in (*_HEADINGS, "td", "th") and not self._span:
            self._text = []
        self._raised |= tag == "sup"
        self._is_below_table = tag == "table" or (self._is_below_table and tag not in _HEADINGS)
        if tag in ("br", "p", "li") and self.prose and not self._in_table:
            # Markdown makes a list of `* estimated`.
            self.prose[-1].append("\n* " if tag == "li" and self._is_below_table else "\n")
        if tag == "table":
            self.prose.append([])
            self.found.append((self._heading, []))
            self._in_table, self._above = True, {}
        elif tag == "tr" and self._in_table:
            self.found[-1][1].append([])
            self._fill()
        elif tag in ("td", "th") and self._in_table and self.found[-1][1]:
            spans = (dict(attrs).get(name) or "" for name in ("rowspan", "colspan"))
            down, across = (min(int(n[:9]), _LONGEST_SPAN) if n.isdecimal() else 1 for n in spans)
            self._span = down, across
        elif tag in ("br", "p", "li"):
            self._text.append(" / " if self._span and self._is_number() else " ")
        self._unread |= tag in _UNREAD
        self._struck = tag in _STRUCK or (self._struck and tag not in ("td", "th"))

    def handle_endtag(self, tag: str) -> None:
        if tag in ("td", "th", "tr", "table"):
            self._end_cell()
        elif tag in _HEADINGS:
            self._heading = self._read()
        self._in_table &= tag != "table"
        self._unread &= tag not in _UNREAD
        self._raised &= tag != "sup"

    def handle_data(self, data: str) -> None:
        if self.prose and not self._in_table and (self._raised or not self._unread):
            self.prose[-1].append(_mark(data) if self._raised else data)
        if not self._unread:
            self._text.append(data)
        elif data.strip(" -−+").isdigit() and self._read().endswith("10"):
            self._text.append(f"^{data}")  # This is a power of ten and no footnote.
        elif self._raised and self._span:
            self._marks += _mark(data)

    def _read(self) -> str:
        return " ".join("".join(self._text).split()).removesuffix(" /")

    def _is_number(self) -> bool:
        """A number on the next line must not pass for the thousands of this one."""
        return self._read().isdigit()

    def _end_cell(self) -> None:
        if self._span is None or not self.found[-1][1]:
            return
        (down, across), self._span = self._span, None
        rows, text = self.found[-1][1], self._read()
        text, self._marks = text + (self._marks if numeral(text + self._marks) else ""), ""
        if self._struck and not text and not rows[-1]:
            text = "# struck out"  # A row whose name is struck out becomes a comment.
        for column in range(len(rows[-1]), len(rows[-1]) + across):
            self._above |= {(len(rows) + n, column): text for n in range(down)}
        self._fill()

    def _fill(self) -> None:
        rows = self.found[-1][1]
        while (len(rows), len(rows[-1])) in self._above:
            rows[-1].append(self._above.pop((len(rows), len(rows[-1]))))


def tables_in(text: str) -> list[tuple[str, list[Row]]]:
    """Return each table's heading and rows. A merged cell is repeated in all that it covers."""
    parser = _Tables()
    if not re.match(r"\s*<(!doctype|html)", text, re.IGNORECASE):
        text = re.sub(r"\[\^(\w+)\]", r"<sup>[\1]</sup>", text)
        text = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text)
    parser.feed(text)
    below: list[Row] = []
    for (_, rows), prose in zip(parser.found[::-1], parser.prose[::-1], strict=True):
        lines = (line.strip() for line in "".join(prose).split("\n"))
        below = ([[f"# {line}"] for line in lines if FOOTNOTE.match(line)] + below)[:_MOST_NOTES]
        marks = {mark for row in rows for cell in row for mark in MARK.findall(cell)}
        rows += [note for note in below if marks.intersection(MARK.findall(note[0]))]
    return [(heading, rows) for heading, rows in parser.found if rows]
