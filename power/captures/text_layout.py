"""Works out, from a text log's first lines, where its samples are and what its columns hold."""

import re
from dataclasses import dataclass, replace

from power.captures.hints import Hints
from power.cells import CLOCK_TIME, numeral
from power.delimited import (
    HEADER_WITHIN,
    Row,
    find_header,
    is_sample,
    rows_of,
    separator_of,
    width_of,
)
from power.errors import InputError, choices_hint
from power.headers import QUANTITIES, Header, choose, header_of, named
from power.notice import Notice
from power.quantities import find_unit

_COMMENT = re.compile(r"^\s*(#+|//|%)\s*")
_SI = {"time": "s", "current": "A", "power": "W", "voltage": "V"}
_EXAMPLES = {"time": "ms", "current": "mA", "power": "mW", "voltage": "V"}
_OTII_FILE = re.compile(r"(.+) - .+")
_PPK2_PINS = "d0-d7"
_PYMONSOON = Notice("unit_corrected", "PyMonsoon's Time(ms) is read as the seconds it holds")


@dataclass(frozen=True)
class Layout:
    separator: str
    first_line: int
    """The samples start on this line, counted from 0."""
    columns: dict[str, Header]
    """The key is each column's role."""
    sample: list[Row]
    pin: int | None = None
    """The marker has this place in a PPK2's column of all eight pins."""
    even: bool = False
    """The program that wrote the log is known to sample evenly."""
    warnings: tuple[str, ...] = ()


def _row(line: str, separator: str) -> Row:
    try:
        return (rows_of(_COMMENT.sub("#", line), separator) or [[]])[0]
    except InputError:
        return []


def _by_maker(cells: Row, stem: str, commented: bool) -> tuple[Row, tuple[str, ...]]:
    """Supply the units that a meter's own program leaves out, or gets wrong."""
    names = [cell.lower() for cell in cells if cell]
    if names[:1] == ["time(ms)"] and any(re.fullmatch(r"(main|usb|aux)\(ma\)", n) for n in names):
        return ["time [s]", *cells[1:]], (_PYMONSOON,)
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


def _renamed(headers: list[Header], hints: Hints) -> list[Header]:
    """A role that the user gives a column is taken from every other."""
    given = {}
    for wanted, text in hints.columns.items():
        old = named(headers, wanted, "--column")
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
    """Take missing units from the cells, as in `5.2 mA`, or else from the user."""
    headers = list(headers)
    for header, cell in zip(headers, sample[0], strict=False):
        if header.unit is None and (parts := numeral(cell)) and find_unit(parts.unit):
            told = header_of(header.index, f"{header.text} [{parts.unit}]")
            headers[header.index] = replace(told, text=header.text)
        elif CLOCK_TIME.search(cell) and not hints.columns.keys() & {
            header.text,
            str(header.index + 1),
        }:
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
    lines = head.split("\n")[:HEADER_WITHIN]
    separator = separator_of("\n".join(lines))
    rows = [_row(line, separator) for line in lines]
    cells, below = find_header(rows, lambda header: header.role)
    places = [n for n in range(below, len(rows)) if is_sample(rows[n])]
    if not places:
        raise InputError("it has no rows of numbers, so it is no capture; name a meter's log")
    first, sample = places[0], [rows[n] for n in places]
    width = sorted(map(width_of, sample))[len(sample) // 2]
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
        index = named(originals, hints.marker if pin is None else _PPK2_PINS, "--marker").index
        headers = [h for h in headers if h.role != "marker" and h.index != index]
        headers.append(replace(originals[index], role="marker", unit=None))
    return Layout(separator, first, _roles(headers, sample, hints), sample, pin, even, warnings)
