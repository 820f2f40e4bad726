"""The tables in a Markdown or HTML document, as the text that a reader sees in their cells."""

import io
import re

import pandas as pd
from bs4 import BeautifulSoup, Tag
from markdown_it import MarkdownIt

from power.cells import FOOTNOTE_MARK
from power.delimited import Row

_HEADINGS = ["h1", "h2", "h3", "h4", "h5", "h6", "summary"]
_LONGEST_SPAN, _MOST_TABLES, _MOST_NOTES = 100, 200, 100
_RAISE = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


def tables_in(text: str) -> list[tuple[str, list[Row]]]:
    """Return each table's headings and rows. Its footnotes follow as comments."""
    if not re.match(r"\s*<(!doctype|html)", text, re.IGNORECASE):
        text = re.sub(r"\[\^(\w+)\]", r"<sup>[\1]</sup>", text)
        text = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text)
    page = BeautifulSoup(text, "lxml")
    _flatten(page)
    found: list[tuple[str, list[Row]]] = []
    headings: dict[str, str] = {}
    for tag in page.find_all([*_HEADINGS, "table", "p", "li"]):
        if tag.name in _HEADINGS:
            above = {level: title for level, title in headings.items() if level < tag.name}
            headings = above | {tag.name: " ".join(tag.get_text().split())}
        elif tag.name == "table" and tag.get_text().strip() and len(found) < _MOST_TABLES:
            caption = [tag.caption.get_text().strip()] if tag.caption else []
            found.append((" > ".join([*headings.values(), *caption]), _rows(tag)))
        elif not tag.find_parent("table"):
            # Markdown makes a list of `* estimated`.
            is_starred = tag.name == "li" and tag.parent and _follows_table(tag.parent)
            lines = (("* " if is_starred else "") + tag.get_text().strip()).split("\n")
            notes = [[f"# {line}"] for line in lines if FOOTNOTE_MARK.match(line)]
            for _, rows in found:
                rows += notes[:_MOST_NOTES]
    return found


def _follows_table(tag: Tag) -> bool:
    before = tag.find_previous_sibling()
    return before is not None and before.name == "table"


def _flatten(page: BeautifulSoup) -> None:
    """Write footnote marks, struck-out text and line breaks as plain text has them."""
    for tag in page.find_all(["s", "del", "strike", "style", "script"]):
        cell = tag.find_parent(["td", "th"])
        is_label = cell and not cell.find_previous_sibling() and cell.text == tag.text
        tag.replace_with("# struck out" if is_label else "")
    for tag in page.find_all("sup"):
        name = tag.get_text().strip(" []()").lower()
        digits = name if name.isdigit() else "".join(str(ord(letter)) for letter in name[:3])
        mark = name if FOOTNOTE_MARK.fullmatch(name) else digits.translate(_RAISE)
        tag.replace_with(mark)
    for tag in page.select("td br, th br"):
        # A number on the next line must not pass for the thousands of this one.
        tag.replace_with(" / " if str(tag.previous_sibling).strip().isdigit() else " ")


def _rows(table: Tag) -> list[Row]:
    """Return a table's rows, with a merged cell repeated in all that it covers."""
    for cell in table.find_all(["td", "th"]):
        spans = {name: str(cell.get(name, "")) for name in ("rowspan", "colspan")}
        cell.name = "td"  # pandas would make an index of the header.
        cell.attrs = {
            name: str(min(int(n[:9]), _LONGEST_SPAN)) for name, n in spans.items() if n.isdecimal()
        }
    html = "<table>" + "".join(map(str, table.find_all("tr"))) + "</table>"
    try:
        [frame, *_] = pd.read_html(io.StringIO(html), flavor="lxml", extract_links="body")
    except (ValueError, IndexError):  # It has no cells.
        return []
    # Beside its link a cell stays text, where pandas would otherwise parse numbers.
    return [[cell[0] if isinstance(cell, tuple) else "" for cell in row] for row in frame.values]
