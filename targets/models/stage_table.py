"""Reads a table of stage costs: a row for each stage, backend and setting that was timed."""

import difflib
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from power import delimited
from power.errors import InputError, choices_hint
from power.quantities import Dimension, split
from targets.costs import RESERVED_PARTS
from targets.knobs import LAYOUTS, Config, Value
from targets.rated import SPREADS, Basis
from targets.tomlfile import MAX_BYTES

MAX_ROWS = 2000
MAX_STAGES = 64
Lines = list[tuple[int, list[str]]]

PLACEMENT = ("layout", "weights", "arena", "buffers")
_LARGEST = 1e18
_NEEDED = "a stage table needs a stage column, and cycles or else time [ms] with clock [MHz]"
_TOTALS = ("total", "totals", "sum", "whole_model")
_BLANKS = ("-", "–", "n/a", "na", "null")
_AMOUNTS: dict[str, tuple[Dimension | None, ...]] = {
    "cycles": ("cycles", None),
    "time": ("time",),
    "clock": ("frequency",),
    "conversion": ("time", "cycles"),
    "memory_time": ("time",),
    "macs": (None,),
    "weights": ("size",),
    "output": ("size",),
}
_WORDS = ("stage", "backend", "basis", "after", "notes")
_ALIASES = {
    "latency": "time", "duration": "time", "core_clock": "clock", "frequency": "clock",
    "note": "notes", "comment": "notes", "comments": "notes", "source": "notes",
}  # fmt: skip


@dataclass(frozen=True)
class Row:
    stage: str
    backend: str
    when: Config
    cycles: float
    conversion: float
    """CPU cycles spent converting the stage's layout."""
    memory_s: float
    macs: float
    weights: float
    output: float
    basis: Basis
    after: tuple[str, ...] | None
    place: str = field(repr=False)


@dataclass(frozen=True)
class _Column:
    index: int
    name: str
    dimension: Dimension | None
    scale: float

    @property
    def is_amount(self) -> bool:
        return self.dimension in _AMOUNTS.get(self.name, ())


def read_stage_table(path: Path, default_backend: str) -> list[Row]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: larger than the 1 MiB that a stage table may be")
    text = delimited.text_of(path.read_bytes())
    if "\0" in text:
        raise InputError(f"{path}: is not a .pt2, .pte or .tflite file, nor a table in CSV")
    separator = delimited.separator_of(text)
    try:
        lines = list(enumerate(delimited.rows_of(text, separator), 1))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    header, body = _header_and_body(lines, str(path))
    columns = _columns(header, str(path))
    table = {line: dict(zip(columns, cells, strict=False)) for line, cells in body}
    amounts = [cell for row in table.values() for c, cell in row.items() if c.is_amount]
    mark = delimited.decimal_mark(amounts) or ("." if separator == "," else None)
    if mark is None and not any("," in cell for cell in amounts):
        mark = "."
    if mark is None:
        raise InputError(f"{path}: its commas could mark decimals or thousands; use points")
    for line, cells in body:
        if any(cells[len(header) :]):
            raise InputError(f"{path}: line {line}: has more cells than the header has names")
    rows = [_row(row, f"{path}: line {line}", default_backend, mark) for line, row in table.items()]
    rows = _without_remarks(rows)
    _check(rows)
    return rows


def _without_remarks(rows: list[Row]) -> list[Row]:
    """A column of the user's own is a knob only if some stage has two values in it."""
    values = {(name, row.stage, value) for row in rows for name, value in row.when.items()}
    counts = Counter((name, stage) for name, stage, _ in values)
    knobs = {name for (name, _), count in counts.items() if count > 1} | set(PLACEMENT)
    return [replace(r, when={k: v for k, v in r.when.items() if k in knobs}) for r in rows]


def _header_and_body(lines: Lines, where: str) -> tuple[list[str], Lines]:
    """Titles, comments, totals and repeats of the header are left out."""
    filled = [(n, cells) for n, cells in lines if any(cell.strip("-:` ") for cell in cells)]
    found = next((i for i, (_, cells) in enumerate(filled) if "stage" in map(_name, cells)), None)
    if found is None:
        raise InputError(f"{where}: {_NEEDED}")
    header = filled[found][1]
    stage = list(map(_name, header)).index("stage")
    body = [
        (line, cells)
        for line, cells in filled[found + 1 :]
        if cells != header
        and not delimited.is_comment(cells[0])
        and _name("".join(cells[stage : stage + 1])) not in _TOTALS
    ]
    if not 0 < len(body) <= MAX_ROWS:
        raise InputError(f"{where}: a stage table has a header and 1 to {MAX_ROWS} rows")
    return header, body


def _columns(header: list[str], where: str) -> list[_Column]:
    columns: list[_Column] = []
    for index, title in enumerate(header):
        written, unit = delimited.split_header(title)
        name = "_".join(delimited.words_of(written)) or "notes"
        name = _ALIASES.get(name, name)
        column = _Column(index, name, unit.dimension if unit else None, unit.scale if unit else 1.0)
        if not column.is_amount and (unit or (name in _AMOUNTS and name != "weights")):
            hint = "give its unit, like time [ms]" if name in _AMOUNTS else None
            raise InputError(f"{where}: column {title}: {hint or choices_hint(name, _AMOUNTS)}")
        known = [*_AMOUNTS, *_WORDS, "layout"]
        # Any other name is a knob, so a slip of the finger needs catching.
        for close in difflib.get_close_matches(name, known, 1, 0.85) if name not in known else ():
            raise InputError(f"{where}: column {title}: did you mean {close}?")
        if name != "notes" and any(
            c.name == name and c.is_amount == column.is_amount for c in columns
        ):
            raise InputError(f"{where}: column {title}: is there twice; remove one")
        columns.append(column)
    if not {column.name for column in columns} & {"cycles", "time"}:
        raise InputError(f"{where}: {_NEEDED}")
    return columns


def _amount(cell: str, column: _Column, place: str, mark: delimited.DecimalMark) -> float:
    """A cell may repeat its unit, or give another of the same kind."""
    value, stated = delimited.number(cell, mark), split(cell.replace(mark, "."))
    if value is not None:
        value *= column.scale
    elif stated and stated[1].dimension == column.dimension:
        value = stated[0]
    if value is None or not 0 <= value < _LARGEST:
        raise InputError(f"{place}: {column.name}: {cell!r:.40} is not a number of zero or more")
    return value


def _setting(name: str, cell: str, mark: delimited.DecimalMark) -> Value:
    """As a study file would have it."""
    value = delimited.number(cell, mark)
    if value is None or not abs(value) < _LARGEST:
        return _name(cell) if name in PLACEMENT else cell
    return int(value) if value.is_integer() else value


def _row(
    cells: dict[_Column, str], place: str, default_backend: str, mark: delimited.DecimalMark
) -> Row:
    amounts: dict[str, float] = {}
    words: dict[str, str] = {}
    when: dict[str, Value] = {}
    for column, cell in cells.items():
        if not cell or (column.name != "after" and cell.lower() in _BLANKS):
            continue
        if column.is_amount:
            amounts[column.name] = _amount(cell, column, place, mark)
        elif column.name in _WORDS:
            words[column.name] = cell
        else:
            when[column.name] = _setting(column.name, cell, mark)

    def cycles(name: str) -> float:
        if name in amounts and any(c.name == name and c.dimension == "time" for c in cells):
            if not amounts.get("clock"):
                raise InputError(f"{place}: a time needs the clock it was taken at: clock [MHz]")
            return amounts[name] * amounts["clock"]
        return amounts.get(name, 0.0)

    stage, basis = _name(words.get("stage", "")), _name(words.get("basis", "fitted"))
    if not stage or stage in RESERVED_PARTS:
        raise InputError(f"{place}: name the stage, and not as one of {', '.join(RESERVED_PARTS)}")
    if not amounts.keys() & {"cycles", "time"}:
        raise InputError(f"{place}: {stage} has neither cycles nor a time; fill one in")
    if basis not in SPREADS:
        raise InputError(f"{place}: {basis} is no basis; {choices_hint(basis, SPREADS)}")
    if when.get("layout", "npu") not in LAYOUTS:
        raise InputError(f"{place}: layout: {choices_hint(str(when['layout']), LAYOUTS)}")
    after = words.get("after")
    return Row(
        stage,
        _name(words.get("backend", default_backend)),
        when,
        cycles("cycles" if "cycles" in amounts else "time"),
        cycles("conversion"),
        amounts.get("memory_time", 0.0),
        amounts.get("macs", 0.0),
        amounts.get("weights", 0.0),
        amounts.get("output", 0.0),
        basis,
        None if after is None else tuple(filter(None, map(_name, after.split("+")))),
        place,
    )


def _name(text: str) -> str:
    return re.sub(r"\W+", "_", unicodedata.normalize("NFKC", text).lower()).strip("_")


def _check(rows: list[Row]) -> None:
    stages: dict[str, list[Row]] = {}
    for row in rows:
        earlier = list(stages)[: list(stages).index(row.stage) if row.stage in stages else None]
        for name in set(row.after or ()) - set(earlier):
            raise InputError(f"{row.place}: after: {name} is not a stage above {row.stage}")
        for other in stages.setdefault(row.stage, []):
            shared = row.when.keys() & other.when.keys()
            if other.backend == row.backend and all(row.when[k] == other.when[k] for k in shared):
                raise InputError(
                    f"{row.place}: {row.stage} on {row.backend} has a row already; "
                    "remove one, or add a column for what differs"
                )
        stages[row.stage].append(row)
        if len(stages) > MAX_STAGES:
            raise InputError(f"{row.place}: more than {MAX_STAGES} stages; merge some")
