"""What one cell holds: `28.3`, `~28,3`, `2.39 ms`, `2.39 ± 0.02`, `n/a`."""

import math
import re
import unicodedata
from typing import NamedTuple

from power.delimited import DecimalMark, number

_DIGITS = r"[-+−]?[.,]?\d(?:[\d.,'’ ]*\d)?\.?(?:[eE][-+]?\d+)?"
_UNIT = r"[^\W\d_]+(?:/s)?|%|°\w"
_AMOUNT = re.compile(
    rf"(?:[~≈\u223c']|ca\.|approx\.?|about)? ?({_DIGITS}) ?({_UNIT})?"
    rf"(?: ?(?:±|\+/?-) ?({_DIGITS}) ?({_UNIT})?)? ?[*†]*"
)
_BLANK = re.compile(
    r"[-–—:?. ]*|n/?a|n\.a\.|nan|null|none|tbd|todo|not measured|#[a-z/0]+[!?]?", re.IGNORECASE
)
_FAILED = re.compile(
    r"(fail|crash|error|time[d ]*out|oom|out of memory|hang|hung|hard ?fault|does ?n.?t|no fit)",
    re.IGNORECASE,
)


class Amount(NamedTuple):
    """The parts of a cell, as text."""

    digits: str
    unit: str
    spread: str
    spread_unit: str


def amount(cell: str) -> Amount | None:
    match = len(cell) < 100 and _AMOUNT.fullmatch(unicodedata.normalize("NFKC", cell))
    if not match:
        return None
    digits, unit, spread, spread_unit = match.groups("")
    # In `2.39 ± 0.02 ms` the unit is of both, but not in `2.39 ± 1 %`.
    shared = "" if spread_unit == "%" else spread_unit
    return Amount(digits, unit or shared, spread, spread_unit or unit)


def value(digits: str, mark: DecimalMark) -> float | None:
    """By the table's decimal mark, or by the other where only that makes a number."""
    found = number(digits, mark)
    if found is None:
        found = number(digits, "," if mark == "." else ".")
    return found if found is not None and math.isfinite(found) else None


def visible(text: str) -> str:
    """On one line, and with nothing that a terminal would act on."""
    return "".join(c if c.isprintable() else "?" for c in " ".join(text.split()))


def is_blank(cell: str) -> bool:
    """Of a result: not measured, or a spreadsheet's error."""
    return bool(_BLANK.fullmatch(cell))


def says_failed(cell: str) -> bool:
    return bool(_FAILED.search(cell))
