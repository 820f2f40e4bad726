"""Reads a table of stage costs: a row for each stage, backend and setting that was timed."""

import csv
import re
from dataclasses import dataclass, field
from pathlib import Path

from power.errors import InputError, choices_hint
from power.quantities import Dimension, find_unit
from targets.costs import RESERVED_PARTS
from targets.knobs import LAYOUTS, Config, Value
from targets.rated import SPREADS, Basis
from targets.tomlfile import read_text

MAX_ROWS = 2000
MAX_STAGES = 64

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
    name: str
    dimension: Dimension | None
    scale: float

    @property
    def is_amount(self) -> bool:
        return self.dimension in _AMOUNTS.get(self.name, ())


def read_stage_table(path: Path, default_backend: str) -> list[Row]:
    lines = [
        (number, cells)
        for number, cells in enumerate(csv.reader(read_text(path).splitlines()), 1)
        if any(cells) and not cells[0].startswith("#")
    ]
    if not 1 < len(lines) <= MAX_ROWS:
        raise InputError(f"{path}: a stage table has a header and 1 to {MAX_ROWS} rows")
    columns = _columns(lines[0][1], str(path))
    rows = [
        _row(dict(zip(columns, cells, strict=False)), f"{path}: line {number}", default_backend)
        for number, cells in lines[1:]
    ]
    _check(rows)
    return rows


def _columns(header: list[str], where: str) -> list[_Column]:
    columns = []
    for title in header:
        match = re.fullmatch(r"(.*?)[\s_]*[\[(_]([^\[(_]+?)[\])]?", title.strip())
        unit = find_unit(match[2]) if match else None
        name = re.sub(r"\W+", "_", (match[1] if match and unit else title).strip().lower())
        name = _ALIASES.get(name, name)
        column = _Column(name, unit and unit.dimension, unit.scale if unit else 1.0)
        if not column.is_amount and (unit or (name in _AMOUNTS and name != "weights")):
            hint = "give its unit, like time [ms]" if name in _AMOUNTS else None
            raise InputError(f"{where}: column {title}: {hint or choices_hint(name, _AMOUNTS)}")
        columns.append(column)
    names = {column.name for column in columns}
    if "stage" not in names or not names & {"cycles", "time"}:
        raise InputError(
            f"{where}: a stage table needs a stage column, "
            "and cycles or else time [ms] with clock [MHz]"
        )
    return columns


def _row(cells: dict[_Column, str], place: str, default_backend: str) -> Row:
    amounts: dict[str, float] = {}
    words: dict[str, str] = {}
    when: dict[str, Value] = {}
    for column, cell in cells.items():
        if not cell.strip():
            continue
        if column.is_amount:
            amounts[column.name] = float(cell) * column.scale
        elif column.name in _WORDS:
            words[column.name] = cell.strip()
        else:
            when[column.name] = cell.strip()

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
        *(amounts.get(name, 0.0) for name in ("memory_time", "macs", "weights", "output")),
        basis,
        None if after is None else tuple(filter(None, map(_name, after.split("+")))),
        place,
    )


def _name(text: str) -> str:
    return re.sub(r"\W+", "_", text.lower()).strip("_")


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
