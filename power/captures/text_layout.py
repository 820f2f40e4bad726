"""Works out, from a text log's first lines, where its samples are and what its columns hold."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from power.captures.hints import Hints
from power.delimited import number, rows_of, separator_of
from power.errors import InputError, choices_hint
from power.headers import QUANTITIES, Header, choose, header_of
from power.quantities import find_unit, split

Row = list[str]

CLOCK = re.compile(r"\d:\d\d[:.,]\d|^\d{8}T\d{6}")
_COMMENT = re.compile(r"^\s*(#+|//|%)\s*")
_SI = {"time": "s", "current": "A", "power": "W", "voltage": "V"}
_EXAMPLES = {"time": "ms", "current": "mA", "power": "mW", "voltage": "V"}
_OTII_FILE = re.compile(r"(.+) - .+")
_PPK2_PINS = "d0-d7"


@dataclass(frozen=True)
class Layout:
    separator: str
    first_line: int
    """The number, from 0, of the first line of samples."""
    columns: dict[str, Header]
    """By role."""
    sample: list[Row]
    pin: int | None = None
    """The marker's place in a PPK2's column of all eight pins."""
    even: bool = False
    """Whether the program that wrote it samples evenly."""
    warnings: tuple[str, ...] = ()


def _is_value(cell: str) -> bool:
    numeric = number(cell) is not None or number(cell, ",") is not None
    return numeric or bool(cell[:1].isdigit() and (CLOCK.search(cell) or split(cell)))


def _is_sample(row: Row) -> bool:
    filled = [cell for cell in row if cell]
    values = sum(map(_is_value, filled))
    return bool(filled) and (2 * values > len(filled) or (values > 0 and _is_value(filled[0])))


def _width(row: Row) -> int:
    return max((n + 1 for n, cell in enumerate(row) if cell), default=0)


def _row(line: str, separator: str) -> Row:
    try:
        return (rows_of(line, separator) or [[]])[0]
    except InputError:
        return []


def _find_header(lines: list[str], separator: str) -> tuple[Row, int]:
    """The header's cells, if there is one, and the line on which the samples start."""
    rows = [_row(_COMMENT.sub("", line), separator) for line in lines]
    samples = [n for n, row in enumerate(rows) if _is_sample(row) and not _COMMENT.match(lines[n])]
    if not samples:
        raise InputError("it has no rows of numbers, so it is no capture; name a meter's log")
    best: tuple[tuple[int, bool], Row, int] = ((-1, False), [], samples[0])
    for previous, first in zip([-1, *samples], samples, strict=False):
        above = [row for row in rows[previous + 1 : first] if any(row)]
        for n, row in enumerate(above):
            units = above[n + 1] if n + 1 < len(above) else []
            if any(units) and all(find_unit(cell.strip("[]()")) or not cell for cell in units):
                padded = zip(row, units + [""] * len(row), strict=False)
                row = [f"{a} [{b.strip('[]()')}]" if b else a for a, b in padded]
            roles = {header_of(0, cell).role for cell in row} - {None}
            fits = _width(row) == _width(rows[first])
            usable = (fits and first == samples[0]) or len(roles) > 1
            score = (len(roles) * fits + (len(roles) > 1), not roles and n == len(above) - 1)
            if usable and score > best[0]:
                best = (score, row, first)
    return best[1], best[2]


def _by_maker(cells: Row, stem: str, commented: bool) -> tuple[Row, tuple[str, ...]]:
    """The units that a meter's own program leaves out, or gets wrong."""
    names = [cell.lower() for cell in cells if cell]
    if names[:1] == ["time(ms)"] and any(re.fullmatch(r"(main|usb|aux)\(ma\)", n) for n in names):
        return ["time [s]", *cells[1:]], ("PyMonsoon's Time(ms) is read as the seconds it holds",)
    if names == ["timestamp", "value"] and (otii := _OTII_FILE.fullmatch(stem)):
        role = header_of(0, otii[1]).role
        if role == "voltage":
            raise InputError(
                "by its name this is an Otii export of volts, not of current or power; analyse "
                "the file of the channel Main current, and give --voltage"
            )
        return ["time [s]", f"{role} [{_SI[role]}]" if role in _SI else cells[1]], ()
    otii_table = any(re.match(r"(arc|ace)\b.*\bmain\b", name) for name in names)
    joulescope = {"current", "voltage", "power", "charge", "energy"} <= set(names) or any(
        re.fullmatch(r".+\.(current|power)", name) for name in names
    )
    if otii_table or (joulescope and commented):
        headers = [header_of(0, cell) for cell in cells]
        bare = [h.role if h.role in _SI and h.unit is None else None for h in headers]
        return [f"{c} [{_SI[r]}]" if r else c for c, r in zip(cells, bare, strict=True)], ()
    return cells, ()


def _index_of(wanted: str, headers: Sequence[Header], flag: str) -> int:
    for header in headers:
        if wanted.casefold() in (header.text.casefold(), header.name.casefold()):
            return header.index
    if wanted.isdecimal() and 1 <= int(wanted[:9]) <= len(headers):
        return int(wanted) - 1
    names = [header.text[:40] or str(header.index + 1) for header in headers[:20]]
    raise InputError(f"{flag}: it has no column {wanted}; {choices_hint(wanted, names)}")


def _renamed(headers: list[Header], hints: Hints) -> list[Header]:
    """A role that the user gives a column is taken from every other."""
    given = {}
    for wanted, text in hints.columns.items():
        old = headers[_index_of(wanted, headers, "--column")]
        new = header_of(old.index, text)
        if new.role is None and text.lower() != "ignore":
            hint = choices_hint(text, [*QUANTITIES, "marker", "ignore"])
            raise InputError(f"--column: {text} is no meaning of a column; {hint}")
        same = old.unit and old.unit.dimension == new.role
        given[old.index] = replace(new, unit=new.unit or (old.unit if same else None))
    taken = {header.role for header in given.values()}
    return [
        given.get(h.index) or (replace(h, role=None) if h.role in taken else h) for h in headers
    ]


def _with_units(headers: list[Header], sample: list[Row], hints: Hints) -> list[Header]:
    """From the cells (`5.2 mA`), or else from the user."""
    headers = list(headers)
    for header, cell in zip(headers, sample[0], strict=False):
        if header.unit is None and (found := split(cell.replace(",", "."))):
            told = header_of(header.index, f"{header.text} [{found[1].symbol}]")
            headers[header.index] = replace(told, text=header.text)
        elif CLOCK.search(cell) and not hints.columns.keys() & {header.text, str(header.index + 1)}:
            headers[header.index] = replace(header, role="time", unit=find_unit("s"))
    for symbol in hints.units:
        unit = find_unit(symbol)
        if unit is None or unit.dimension not in QUANTITIES:
            raise InputError(f"--unit: {symbol} is no unit of time, current, power or voltage")
        mine = [h for h in headers if h.role == unit.dimension]
        if mine and all(h.unit and h.unit.scale != unit.scale for h in mine):
            raise InputError(
                f'--unit {symbol} contradicts the header "{mine[0].text}"; to overrule it, give '
                f'--column "{mine[0].index + 1}={unit.dimension} [{symbol}]"'
            )
        if not mine:  # a column without a meaning, if it is clear which: time comes first
            mine = [h for h in headers if h.role is None and h.unit is None]
            mine = mine[:1] if unit.dimension == "time" else mine[-1:] * (len(headers) <= 2)
        for header in mine:
            headers[header.index] = replace(header, role=unit.dimension, unit=header.unit or unit)
    return headers


def _roles(headers: list[Header], sample: list[Row], hints: Hints) -> dict[str, Header]:
    found = {role: choose(headers, role) for role in ("current", "power", "voltage", "marker")}
    columns = {role: header for role, header in found.items() if header}
    if not columns.keys() & {"current", "power"}:
        names = ", ".join(f'"{h.text[:30]}"' for h in headers[:8] if h.text)
        seen = f"no column of {names} is current or power" if names else "it has no header"
        seen = "it holds volts, not current or power" if "voltage" in columns else seen
        raise InputError(f'{seen}; name the column to use, like --column "2=current [mA]"')
    if not any(columns[role].unit for role in columns.keys() & {"current", "power"}):
        role = "current" if "current" in columns else "power"
        raise InputError(
            f'"{columns[role].text}" has no unit; give it, like --unit {_EXAMPLES[role]}'
        )
    columns = {role: h for role, h in columns.items() if h.unit or role == "marker"}
    if (times := [h for h in headers if h.role == "time"]) and not hints.rate:

        def fineness(header: Header) -> tuple[bool, int]:
            cells = {row[header.index] for row in sample if len(row) > header.index}
            return header.unit is not None, len(cells)

        columns["time"] = max(times, key=fineness)
    return columns


def layout_of(head: str, stem: str, hints: Hints) -> Layout:
    lines = head.split("\n")[:600]
    separator = separator_of("\n".join(lines))
    cells, first = _find_header(lines, separator)
    sample = [row for line in lines[first:] if _is_sample(row := _row(line, separator))]
    if not sample:
        raise InputError("it has no rows of numbers, so it is no capture; name a meter's log")
    width = sorted(map(_width, sample))[len(sample) // 2]
    if cells and width > len(cells):
        raise InputError(
            f"line {first + 1} has {width} cells under {len(cells)} headers; if commas mark its "
            "decimals too, save it with semicolons between the cells"
        )
    commented = any(map(_COMMENT.match, lines[:first]))
    even = "current(ua)" in (names := [cell.lower() for cell in cells]) and "timestamp(ms)" in names
    originals = [header_of(n, cell) for n, cell in enumerate(cells or [""] * width)]
    cells, warnings = (cells, ()) if hints.columns else _by_maker(cells, stem, commented)
    headers = [header_of(n, cell) for n, cell in enumerate(cells or [""] * width)]
    headers = _with_units(_renamed(headers, hints), sample, hints)
    pin = None
    if hints.marker:
        packed = _PPK2_PINS in names and re.fullmatch(r"[dD]([0-7])", hints.marker)
        pin = int(packed[1]) if packed and hints.marker.lower() not in names else None
        index = _index_of(hints.marker if pin is None else _PPK2_PINS, originals, "--marker")
        headers = [h for h in headers if h.role != "marker" and h.index != index]
        headers.append(replace(originals[index], role="marker", unit=None))
    return Layout(separator, first, _roles(headers, sample, hints), sample, pin, even, warnings)
