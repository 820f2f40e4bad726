"""The lines that a sketch prints, sorted into records: one for each pass of its loop."""

import difflib
import functools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from power.headers import header_of
from power.quantities import NUMBER, Unit, find_unit
from power.trace import Floats

SIGNALS = ("current", "power")
READING = rf"(?![-+]?\.){NUMBER}"
"""A number that starts with its point has lost a digit on the line."""
OVER_RANGE = re.compile(
    r"(?<!no )(overflow|overload|\bovf\b|over.?range|out of range|saturated)"
    r"(?!\s*[:=]\s*(0|no|false)\b)|(^|[:=,;\t])\s*[-+]?(inf|OL)\b(?!:)",
    re.IGNORECASE,
)
_READING = re.compile(READING)
_TEGRASTATS = re.compile(r"\bRAM \d+/\d+MB")
_TEGRA_RAIL = re.compile(r"\b([A-Z]\w*) (\d+)(?:mW)?/\d+(?:mW)?(?![\w.])")
"""A rail's power is followed by its running average."""
_UNIT = r"(?:[munpµμ]?[AVWs]|(?i:[munp][avws]))\b"
_QUANTITY = re.compile(rf"(?<![\w.])({READING})(?!\.?\d|x)(?:\s*({_UNIT})(?!\s*[:=]|\[))?")
_CELL = re.compile(rf"({READING})({_UNIT})?")
_REST_OF_LABEL = re.compile(r"[^\d:=,;]*[:=]")
_SEPARATOR = re.compile(r"\s*[,;]\s*|\s+")
_WORD = re.compile(r"[A-Za-z]\w*[\s:=#]+\d+(?![\w.])|[^\s,;:=|()\[\]]+")
_CHANNEL_KEY = r"(?:ch|chan|channel|rail|sensor|addr|address)"
_CHANNEL_FIELD = re.compile(rf"\b{_CHANNEL_KEY}[\s:=#]+\w+", re.IGNORECASE)
_NUMBER_OR_FAULT = re.compile(r"(?i)(?<!\w)\d|\d\.\d|\b(nan|err|error|fail\w*|timeout|nack)\b")
_SUPPLY = re.compile("main|load|bus|vdd|vcc|supply", re.IGNORECASE)
_OTHER_QUANTITY = re.compile("temp|energy|charge|humid|freq", re.IGNORECASE)
_OTHER_UNIT = re.compile(r"\s*([%°*]|([CFK]|[a-zA-Z]?(J|Hz|Wh|Ah|Pa|[Oo]hms?))\b(?!\s*[:=]))")
_DECIMAL_OR_UNIT = re.compile(rf"\d\.\d|\d\s*{_UNIT}")


class Wiring(NamedTuple):
    """These settings change what a label stands for."""

    marker: str
    shunt: float | None


class Column(NamedTuple):
    name: str
    role: str | None
    """The role is that of a `Header`. A value with none, such as a temperature, is not used."""


class Value(NamedTuple):
    text: str
    unit: Unit | None


@dataclass(slots=True)
class Record:
    """A record is one line, or all the lines of one pass."""

    values: dict[Column, Value] = field(default_factory=dict)
    words: set[tuple[int, str]] = field(default_factory=set)
    """Whatever else was printed, each word with its column, may tell channels apart."""
    tag: str = ""
    """This is text beside a current that reads like the name of a channel."""
    remarks: tuple[str, ...] = ()
    """These lines held no value."""
    is_lost: bool = False
    stamp: float = np.nan
    """The program that saved the line received it at this second of the day."""


@functools.lru_cache(maxsize=1024)
def described(label: str, wiring: Wiring, symbol: str = "") -> tuple[Column, Unit | None]:
    """Say what a label stands for. A unit printed after the value overrides the label's own."""
    header = header_of(0, label)
    if symbol:
        header = header_of(0, f"{header.name} [{symbol}]")
    role = header.role
    if header.name.lower() == wiring.marker.lower():
        role = "marker"
    elif role == "voltage" and "shunt" in header.name.lower():
        role = "shunt"
    unit, is_supply = header.unit, role == "voltage" and _SUPPLY.search(header.name)
    if wiring.shunt and unit and unit.dimension == "voltage" and role and not is_supply:
        role, unit = "current", Unit(unit.symbol, "current", unit.scale / wiring.shunt)
    elif wiring.shunt and role == "power":
        role = None  # the sketch worked it out for another resistance
    return Column(header.name, role), unit


def _is_value(match: re.Match[str], label: str, before: str, is_listed: bool) -> bool:
    """Tell a value from a number in a label (`1.8 V rail: 2 mA`), a time of day or a remark."""
    dimension = (match[2] or " ")[-1].upper()
    if dimension in "AW":
        return True
    if before.rstrip().endswith((":", "=")):
        return bool(label or match[2])
    rest = _REST_OF_LABEL.match(match.string, match.end())
    if dimension == "V":
        return rest is None or (is_listed and not before.strip())
    return is_listed and not (rest and len(rest[0].strip()) == 1)


def _labelled_values(line: str) -> tuple[list[tuple[str, str, str]], list[str]]:
    """Find each value's label, number and unit, and the texts before, between and after them."""
    found: list[tuple[str, str, str]] = []
    between, position = [], 0
    for match in _QUANTITY.finditer(line):
        before, symbol = line[position : match.start()], match[2] or ""
        label = re.sub(r"^((?!0x)[\W\d])+", "", before).rstrip(' \t:="')
        is_listed = bool(found) and not before.strip(" \t,;/|")
        if not _is_value(match, label, before, is_listed):
            continue
        if is_listed:
            label = found[-1][0]
            if not found[-1][2] and before != ",":  # a bare comma may mark decimals
                found[-1] = (label, found[-1][1], symbol)
        found.append((label, match[1], symbol))
        between.append(before)
        position = match.end()
    return found, [*between, line[position:]]


def _numbered(values: list[tuple[Column, Value]]) -> dict[Column, Value]:
    """Tell apart the values of a line that have the same label."""
    totals, seen = Counter(column for column, _ in values), Counter[Column]()
    found = {}
    for column, value in values:
        seen[column] += 1
        name = f"{column.name} {seen[column]}".strip() if totals[column] > 1 else column.name
        found[Column(name, column.role)] = value
    return found


def labelled_line(line: str, wiring: Wiring) -> Record:
    """Read a line such as `Bus Voltage: 3.3 V, Current[mA]: 12`."""
    if _TEGRASTATS.search(line):
        line = ", ".join(f"{rail}: {power} mW" for rail, power in _TEGRA_RAIL.findall(line))
    found, between = _labelled_values(line)
    values, rest = [], between[0]
    for (label, text, symbol), after in zip(found, between[1:], strict=True):
        column, unit = described(label, wiring, symbol)
        is_other = _OTHER_QUANTITY.search(label) or _OTHER_UNIT.match(after)
        if "." in text and not (column.role or unit or is_other):
            column = Column(column.name, "current")  # it may be one, so it is asked about
        values.append((column, Value(text, unit)))
        rest += f"{';' if column.role else text}{after}"
    record = Record(_numbered(values), {(0, word) for word in _WORD.findall(rest)})
    if not values:
        record.remarks = (line,)
    if any(column.role in SIGNALS for column, _ in values):
        trailing = re.findall(r"[^\W\d]\w*", between[-1]) if values[-1][0].role else []
        record.tag = " ".join(_CHANNEL_FIELD.findall(rest) + trailing)
    return record


def line_in_columns(line: str, labels: Sequence[str], wiring: Wiring) -> Record:
    """Read a line such as `1200,3.3,12`, whose values have these labels."""
    joined = re.sub(r"(?<=-\d\d) (?=\d\d:)", "T", line).strip(",;")
    cells = _SEPARATOR.split(joined)
    if len(cells) != len(labels):
        cells = _SEPARATOR.split(re.sub(rf"(?<=\d) +(?={_UNIT})", "", joined))
    if len(cells) != len(labels) or not any(map(_CELL.fullmatch, cells)):
        return Record(words={(0, line)} if line else set(), remarks=(line,))
    record, values = Record(), []
    for n, (label, cell, following) in enumerate(zip(labels, cells, [*cells[1:], ""], strict=True)):
        column, unit = described(label, wiring)
        if column.role is None:
            record.words.add((n, cell))
            if re.fullmatch(_CHANNEL_KEY, column.name, re.IGNORECASE):
                record.tag = cell
            continue
        number = _CELL.fullmatch(cell)
        own = find_unit((number[2] if number else None) or following)
        if own and unit and own.dimension == unit.dimension:
            cell, unit = number[1] if number else cell, own
        values.append((column, Value(cell, unit)))
    record.values = _numbered(values)
    return record


def _measured(record: Record) -> list[Column]:
    return [column for column in record.values if column.role]


def opener_of(lines: Sequence[Record]) -> Column | None:
    """Find the value that starts a pass: the only one to follow a blank line or a heading."""
    following, is_after_heading = Counter[Column](), False
    for line in lines:
        if (columns := _measured(line)) and is_after_heading:
            following[columns[0]] += 1
        is_heading = line.remarks or any(_CHANNEL_FIELD.match(word) for _, word in line.words)
        is_after_heading = not columns and (is_after_heading or bool(is_heading))
    usual = [column for column, count in following.items() if count > 0.8 * following.total()]
    return usual[0] if usual and following.total() > 1 else None


def records_of(lines: Iterable[Record], opener: Column | None, is_saved: bool) -> list[Record]:
    """Join lines until a label repeats. Drop the first and last record, unless they are whole."""
    records, waiting = [Record()], []
    for line in lines:
        waiting.append(line)
        if columns := _measured(line):
            if opener in columns or any(column in records[-1].values for column in columns):
                records.append(Record())
            for part in waiting:
                records[-1].values |= part.values
                records[-1].words |= part.words
                records[-1].tag += part.tag
                records[-1].remarks += part.remarks
            waiting, records[-1].stamp = [], line.stamp
    if not is_saved or len(records := [record for record in records if record.values]) < 3:
        return records[1:-1]
    records[0].remarks = ()  # This is the sketch's greeting.
    start, end = (
        records[n].values.keys() != records[m].values.keys() for n, m in ((0, 1), (-1, -2))
    )
    return records[start : len(records) - end]


def recurring(counts: Counter[Column]) -> list[Column]:
    """List the labels that the sketch prints, without those that are damaged copies of them."""
    most = max(counts.values(), default=0)
    common = [column.name for column, count in counts.items() if count > most / 50]

    def is_copy(name: str) -> bool:
        is_part = any(name in other or other in name for other in common)
        return is_part or bool(difflib.get_close_matches(name, common))

    return [
        column
        for column, count in counts.items()
        if count > 1 and (count > most / 50 or not is_copy(column.name))
    ]


def mark_unread(records: Sequence[Record], known: Sequence[Column], cycle: int) -> list[str]:
    """Count a record as lost if a line of it may have been a reading, and return those lines."""
    counts = Counter(remark for record in records for remark in record.remarks)
    labels = tuple(f"{c.name}{sign}" for c in known if c.role in SIGNALS for sign in ":=[")

    def is_unread(remark: str) -> bool:
        if remark.startswith(labels):
            return True
        is_heading = (
            counts[remark] >= 0.9 * (len(records) // cycle)
            and re.search("[A-Za-z]", remark)
            and not _DECIMAL_OR_UNIT.search(remark)
        )
        return bool(_NUMBER_OR_FAULT.search(remark)) and not is_heading

    unread = []
    for record in records:
        found = [remark for remark in record.remarks if is_unread(remark)]
        found += [f"{c.name}: {v.text}" for c, v in record.values.items() if c not in known]
        record.is_lost = bool(found)
        unread += found[:1]
    return unread


def numbers(texts: Sequence[str]) -> Floats:
    """Give NaN for a text that is unreadable, or has other decimals than nearly all the rest."""
    values = np.array([float(text) if _READING.fullmatch(text) else np.nan for text in texts])
    tails = [len(text.partition(".")[2]) for text in texts]
    usual, count = Counter(tails).most_common(1)[0] if tails else (0, 0)
    if len(texts) - count <= 1 + len(texts) // 50 < count / 4:
        values[np.array(tails) != usual] = np.nan
    return values


def in_si(records: Sequence[Record], column: Column) -> Floats:
    """Convert each value by its own unit. One that is absent, damaged or has no unit is NaN."""
    values = [record.values.get(column, Value("", None)) for record in records]
    found = np.full(len(values), np.nan)
    for unit in {value.unit for value in values}:
        if unit or column.role == "marker":
            chosen = [n for n, value in enumerate(values) if value.unit == unit]
            found[chosen] = numbers([values[n].text for n in chosen]) * (unit.scale if unit else 1)
    # A rare `A` far above all the `mA` has lost its prefix on the way.
    is_bare = np.array([bool(value.unit and value.unit.scale == 1) for value in values], bool)
    if column.role in SIGNALS and 0 < is_bare.sum() <= len(values) / 50:
        found[is_bare & (abs(found) > 10 * np.nan_to_num(abs(found[~is_bare])).max())] = np.nan
    return found
