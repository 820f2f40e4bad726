"""Works out, from a text log's first lines, where its samples are and what its columns hold."""

import math
import re
from dataclasses import dataclass, replace
from itertools import pairwise

from power.captures import counters, makers
from power.captures.hints import Hints
from power.captures.rails import rail_named
from power.cells import CLOCK_TIME, is_value, numeral, read_cell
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
from power.headers import QUANTITIES, Header, choose, header_of, named, reference
from power.notice import Notice
from power.quantities import find_unit

_COMMENT = re.compile(r"^\s*(#+|//|%)\s*")
_PPK2_PINS = "d0-d7"
_RAIL = re.compile(r"(ch|chan|channel|rail|sensor|addr|address|domain)([ _]?(id|name|no))?", re.I)
_MOST_ACROSS_A_SHUNT = 1.0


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
    warnings: tuple[Notice, ...] = ()
    rate: float | None = None
    """A log without times has this rate, by the user's word or by its own."""
    per_sample: bool = False
    """Its energy or charge is that of each sample, and no running total."""
    label: str = ""
    """Only the rows with this label in the column `rail` are read."""


def _row(line: str, separator: str) -> Row:
    try:
        return (rows_of(_COMMENT.sub("#", line), separator) or [[]])[0]
    except InputError:
        return []


def _renamed(headers: list[Header], hints: Hints) -> list[Header]:
    """A role that the user gives a column is taken from every other."""
    given = {}
    for wanted, text in hints.columns.items():
        old = named(headers, wanted, "--column")
        new = counters.recognized(header_of(old.index, text))
        if text.lower().startswith("shunt"):
            new = replace(new, role="shunt")
        if new.role is None and text.lower() != "ignore":
            hint = choices_hint(text, [*QUANTITIES, "shunt", *counters.ROLES, "marker", "ignore"])
            raise InputError(f"--column: {text} is no meaning of a column; {hint}")
        same = old.unit and old.unit.dimension == ("voltage" if new.role == "shunt" else new.role)
        unit = new.unit or (old.unit if same else None)
        given[old.index] = replace(old, role=new.role, unit=unit)
    taken = {header.role for header in given.values()}
    return [
        given.get(h.index) or (replace(h, role=None) if h.role in taken else h) for h in headers
    ]


def _with_units(headers: list[Header], sample: list[Row], hints: Hints) -> list[Header]:
    """Take missing units from the cells, as in `5.2 mA`, or else from the user."""
    headers = list(headers)
    given = {named(headers, wanted, "--column").index for wanted in hints.columns}
    # Beside a stated current, a mode like `15W` or `2W` (two-wire) is no reading.
    is_stated = any(h.unit and h.role in ("current", "power") for h in headers)
    for header, cell in zip(headers, sample[0], strict=False):
        parts = None if header.unit or (is_stated and not header.role) else numeral(cell)
        if parts and find_unit(parts.unit):
            told = header_of(header.index, f"{header.text} [{parts.unit}]")
            role = header.role if header.index in given else told.role
            headers[header.index] = replace(header, role=role, unit=told.unit)
        elif CLOCK_TIME.search(cell) and (header.index not in given or header.role == "time"):
            headers[header.index] = replace(header, role="time", unit=find_unit("s"))
    for symbol in hints.units:
        unit = find_unit(symbol)
        if unit is None or unit.dimension not in QUANTITIES:
            raise InputError(f"--unit: {symbol} is no unit of time, current, power or voltage")
        mine = [h for h in headers if h.role == unit.dimension]
        if mine and all(h.unit and h.unit.scale != unit.scale for h in mine):
            raise InputError(
                f'--unit {symbol} contradicts the header "{mine[0].text}"; to overrule it, give '
                f'--column "{reference(mine[0], headers)}={unit.dimension} [{symbol}]"'
            )
        if not mine:  # a column without a meaning, if it is clear which: time comes first
            mine = [h for h in headers if h.role is None and h.unit is None]
            if unit.dimension == "time":
                mine = mine[:1]
            elif len(headers) <= 2:
                mine = mine[-1:]
            else:
                mine = []
        for header in mine:
            headers[header.index] = replace(header, role=unit.dimension, unit=header.unit or unit)
    return headers


def _sizes(header: Header, sample: list[Row]) -> list[float]:
    cells = (row[header.index] for row in sample if len(row) > header.index)
    return sorted(filter(math.isfinite, (abs(read_cell(c, header.unit, ".")[0]) for c in cells)))


def _likely_unit(header: Header, sample: list[Row], base: str) -> str:
    """Suggest the unit in which the readings would suit a microcontroller."""
    largest = max(_sizes(header, sample), default=1)
    return base if largest < 0.3 else f"m{base}" if largest < 1000 else f"u{base}"


def _likely_signal(headers: list[Header], sample: list[Row]) -> tuple[Header, str]:
    """Return the second column of numbers, and a flag that names the first as the time."""
    numeric = [h for h in headers if 2 * len(_sizes(h, sample)) > len(sample)] or headers
    rest = [h for h in numeric if h.role != "time"] or numeric
    if len(rest) < 2 or any(h.role == "time" for h in headers):
        return rest[0], ""
    stamps = _sizes(rest[0], sample)
    unit = "s" if stamps and (stamps[-1] - stamps[0]) / len(stamps) < 0.01 else "ms"
    return rest[1], f' --column "{reference(rest[0], headers)}=time [{unit}]"'


def _could_be_shunt(header: Header, sample: list[Row]) -> bool:
    """A channel with more volts is a supply or a logic level, unless it has levels in between."""
    sizes = _sizes(header, sample)
    if not any(sizes):
        return False
    between = sum(0.2 * sizes[-1] < size < 0.8 * sizes[-1] for size in sizes)
    return sizes[-1] <= _MOST_ACROSS_A_SHUNT or between > 0.2 * len(sizes)


def _across_shunt(headers: list[Header], sample: list[Row]) -> Header:
    """Find the one channel that can be the volts across a shunt."""
    if not (shunt := choose(headers, "shunt")):
        if any(h.role in ("current", "power") for h in headers):
            raise InputError("it holds a current or a power already; leave --shunt out")
        channels = [h for h in headers if h.role == "voltage"]
        channels = channels or [h for h in headers if h.is_channel and not (h.role or h.unit)]
        small = [h for h in channels if _could_be_shunt(h, sample)]
        if len(small) != 1:
            likely = (small or channels or [_likely_signal(headers, sample)[0]])[0]
            symbol = likely.unit.symbol if likely in channels and likely.unit else "V"
            raise InputError(
                "it does not show which column holds the volts across the shunt; name it, like "
                f'--column "{reference(likely, headers)}=shunt [{symbol}]" (a probe on one end of '
                "the shunt reads the supply: export the difference between its ends)"
            )
        shunt = small[0]
    if not shunt.unit and not shunt.is_channel:
        raise InputError(
            f'"{shunt.text}" has no unit; give it, like --column '
            f'"{reference(shunt, headers)}=shunt [mV]"'
        )
    return replace(shunt, role="shunt", unit=shunt.unit or find_unit("V"))


def _no_current(headers: list[Header], sample: list[Row]) -> InputError:
    if any(h.role in ("voltage", "shunt") or h.is_channel for h in headers):
        return InputError(
            "it holds volts, not current or power; if they are across a shunt, or from a current "
            "probe, give the volts per ampere, like --shunt 1ohm"
        )
    names = ", ".join(f'"{h.text[:30]}"' for h in headers[:8] if h.text)
    seen = f"no column of {names} is current or power" if names else "it has no header"
    signal, time = _likely_signal(headers, sample)
    name, unit = reference(signal, headers), _likely_unit(signal, sample, "A")
    return InputError(
        f'{seen}; name the columns and their units, like --column "{name}=current [{unit}]"{time} '
        f'(for volts across a shunt, "{name}=shunt [V]" with its ohms after --shunt)'
    )


def _roles(headers: list[Header], sample: list[Row], hints: Hints) -> dict[str, Header]:
    roles: tuple[str, ...] = ("current", "power", "voltage", "marker")
    found: dict[str, Header | None] = {}
    if hints.rail:
        own = named(headers, hints.rail, "--rail")
        if own.unit is None or own.unit.dimension not in roles[:2]:
            raise InputError(
                f'--rail: "{own.text}" is no current or power; give it a unit, like '
                f'--column "{reference(own, headers)}=current [mA]"'
            )
        headers = [
            replace(own, role=own.unit.dimension),
            *(h for h in headers if h.role in ("time", "marker")),
        ]
    if hints.shunt:
        found["shunt"] = shunt = _across_shunt(headers, sample)
        # An oscilloscope's other channels could hold anything.
        headers = [h for h in headers if h.role != "voltage" or not h.is_channel]
        headers, roles = [h for h in headers if h.index != shunt.index], roles[2:]
    signals = [h for h in headers if h.role in ("current", "power")]
    counter = None if hints.shunt else counters.chosen(headers)
    found["energy"] = counter if counter and (signals or counter.unit) else None
    if not (signals or any(found.values())):
        raise _no_current(headers, sample)
    found |= {role: choose(headers, role) for role in roles}
    columns = {
        role: h for role, h in found.items() if h and (h.unit or role in ("marker", "energy"))
    }
    if signals and not columns.keys() & {"current", "power", "shunt"}:
        example = _likely_unit(signals[0], sample, "A" if signals[0].role == "current" else "W")
        raise InputError(f'"{signals[0].text}" has no unit; give it, like --unit {example}')
    times = [h for h in headers if h.role == "time"] if not hints.rate else []
    fractions = [h for h in times if "fractional" in h.words]
    if times := [h for h in times if h not in fractions]:

        def fineness(header: Header) -> tuple[bool, int]:
            cells = {row[header.index] for row in sample if len(row) > header.index}
            return header.unit is not None, len(cells)

        columns["time"] = max(times, key=fineness)
        if fractions and "relative" not in columns["time"].words:
            columns["fraction"] = fractions[0]
    return columns


def _rail_column(
    headers: list[Header], sample: list[Row], hints: Hints
) -> tuple[Header, str] | None:
    """Find a column that names each row's rail, by its header or since its words take turns."""
    told = {named(headers, wanted, "--column").index for wanted in hints.columns}
    for header in (h for h in headers if not (h.role or h.unit or h.index in told)):
        cells = [row[header.index] for row in sample if len(row) > header.index]
        labels = list(dict.fromkeys(cells))
        changes = sum(one != after for one, after in pairwise(cells))
        take_turns = changes > 0.8 * len(cells) and not any(map(numeral, labels))
        if 1 < len(labels) <= len(cells) / 2 and (take_turns or _RAIL.fullmatch(header.name)):
            return header, rail_named(labels, hints.rail, may_be_one=True)
    return None


def layout_of(head: str, stem: str, hints: Hints) -> Layout:
    lines = head.split("\n")[:HEADER_WITHIN]
    separator = separator_of("\n".join(lines))
    rows = [_row(line, separator) for line in lines]
    known = makers.missing_header(rows, stem, bool(hints.columns))
    cells, below = known or find_header(list(map(makers.as_units, rows)), lambda one: one.role)
    places = [n for n in range(below, len(rows)) if is_sample(rows[n]) or (known and n == below)]
    places = places or [n for n, row in enumerate(rows) if sum(map(is_value, row)) > 1][1:]
    if not places:
        raise InputError("it has no rows of numbers, so it is no capture; name a meter's log")
    first, sample = places[0], [rows[n] for n in places]
    width = sorted(map(width_of, sample))[len(sample) // 2]
    if width > len(cells) > 0 and _COMMENT.match(lines[below - 1]):
        cells = []  # A comment that is too short for a header is only a comment.
    if cells and width > len(cells) and not hints.columns:
        raise InputError(
            f"line {first + 1} has {width} cells under {len(cells)} headers; if commas mark its "
            "decimals too, save it with semicolons between the cells; if not, name the columns, "
            'like --column "#2=current [mA]"'
        )
    cells += [""] * (width - len(cells))
    commented = any(map(_COMMENT.match, lines[:first]))
    even = "current(ua)" in (names := [cell.lower() for cell in cells]) and "timestamp(ms)" in names
    originals = [header_of(n, cell) for n, cell in enumerate(cells)]
    warnings: list[Notice] = []
    if hints.shunt or not hints.columns:
        cells, warnings = makers.with_units(cells, sample[-1], stem, commented, hints)
    headers = [counters.recognized(header_of(n, cell)) for n, cell in enumerate(cells)]
    headers = _with_units(_renamed(headers, hints), sample, hints)
    pin = None
    if hints.marker:
        packed = _PPK2_PINS in names and re.fullmatch(r"[dD]([0-7])", hints.marker)
        pin = int(packed[1]) if packed and hints.marker.lower() not in names else None
        index = named(originals, hints.marker if pin is None else _PPK2_PINS, "--marker").index
        headers = [h for h in headers if h.role != "marker" and h.index != index]
        headers.append(replace(originals[index], role="marker", unit=None))
    rail = None if hints.rail == "none" else _rail_column(headers, sample, hints)
    hints = replace(hints, rail=None) if rail or hints.rail == "none" else hints
    columns, rate = _roles(headers, sample, hints) | ({"rail": rail[0]} if rail else {}), hints.rate
    if not (rate or ("time" in columns and columns["time"].unit)):
        rate = makers.stated_rate([row for row in rows[:first] if any(row)], lines[:first])
    if rate:
        columns.pop("time", None)
    if "shunt" in columns and len(headers) > 2:
        said = f'"{columns["shunt"].text}" is read as the volts across the shunt'
        warnings.append(Notice("shunt_channel", said))
    per_sample = any(counters.PER_SAMPLE in text.lower() for text in hints.columns.values())
    label = rail[1] if rail else ""
    return Layout(
        separator, first, columns, sample, pin, even, tuple(warnings), rate, per_sample, label
    )
