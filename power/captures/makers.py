"""What the programs of particular meters and oscilloscopes leave out of a log, or get wrong."""

import re
from itertools import pairwise

from power.cells import number, read_cell
from power.delimited import Row
from power.errors import InputError
from power.headers import bare_unit, header_of
from power.notice import Notice
from power.quantities import NUMBER, find_unit

_SI = {"time": "s", "current": "A", "power": "W", "voltage": "V"}
_OTII_FILE = re.compile(r"(.+) - .+")
_PYMONSOON = Notice("unit_corrected", "PyMonsoon's Time(ms) is read as the seconds it holds")
_STATED = re.compile(
    rf"(?:(sampl\w*[ _]?(?:rate|freq\w*))|increment|tinc|sampl\w*[ _]?(?:interval|period))"
    rf'[\s"]*[:=,;\t][\s",]*({NUMBER} ?(?:[kMG]?Hz|[munµ]?s\b)?)(?=[\s",;]*(?:$|[,;\t]))',
    re.IGNORECASE | re.MULTILINE,
)


def as_units(row: Row) -> Row:
    """Rigol puts its start time and its step into the row of units, which this leaves out."""
    if row[:1] != ["Sequence"]:
        return row
    return [cell if bare_unit(cell) else "" for cell in row]


def with_units(cells: Row, stem: str, commented: bool, shunt: bool) -> tuple[Row, list[Notice]]:
    """Supply the units that a meter's own program leaves out, or gets wrong."""
    names = [cell.lower() for cell in cells if cell]
    if names[:1] == ["time(ms)"] and any(re.fullmatch(r"(main|usb|aux)\(ma\)", n) for n in names):
        return ["time [s]", *cells[1:]], [_PYMONSOON]
    if names == ["timestamp", "value"] and (otii := _OTII_FILE.fullmatch(stem)):
        role = header_of(0, otii[1]).role
        if role == "voltage" and not shunt:
            raise InputError(
                "by its name this is an Otii export of volts, not of current or power; analyse "
                "the file of the channel Main current with --voltage, or if these are volts "
                "across a shunt, give its resistance, like --shunt 1ohm"
            )
        return ["time [s]", f"{role} [{_SI[role]}]" if role in _SI else cells[1]], []
    otii_table = any(re.match(r"(arc|ace)\b.*\bmain\b", name) for name in names)
    joulescope = {"current", "voltage", "power", "charge", "energy"} <= set(names) or any(
        re.fullmatch(r".+\.(current|power)", name) for name in names
    )
    headers = [header_of(0, cell) for cell in cells]
    scope = shunt and any(header.is_channel for header in headers)
    if otii_table or (joulescope and commented) or scope:
        bare = [h.role if h.role in _SI and h.unit is None else None for h in headers]
        return [f"{c} [{_SI[r]}]" if r else c for c, r in zip(cells, bare, strict=True)], []
    return cells, []


def stated_rate(above: list[Row], lines: list[str]) -> float | None:
    """Return the sample rate that the rows above the samples state, beside or below its name."""
    for names, values in pairwise(above):
        below = dict(zip(map(str.lower, names), values, strict=False))
        if (step := number(below.get("increment", ""))) and step > 0:
            return 1 / step
    if match := _STATED.search("\n".join(lines)):
        value = read_cell(match[2].strip(), find_unit("Hz" if match[1] else "s"), ".")[0]
        # A bare interval of 1 or more could be in any unit.
        if value > 0 and (match[1] or value < 1 or match[2].endswith("s")):
            return value if match[1] else 1 / value
    return None
