"""A sheet's rows as configurations and figures, before repeats are merged."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from power.delimited import DecimalMark, decimal_mark
from power.errors import InputError
from power.provenance import PROVENANCES
from power.quantities import show
from targets.knobs import CLOCKS, Batch, Floats, Ints, Knob
from targets.result import Column
from targets.table import cells, values
from targets.table.field import Field
from targets.table.headers import Meaning
from targets.table.meanings import Meanings, ask, settle
from targets.table.settings import TableSettings
from targets.table.sheet import Sheet

_ABOVE_ZERO = ("latency", "inference", "active_power", "average_power", "peak_power", "energy")
_SAME_PERIOD = 1.02


@dataclass(frozen=True, eq=False)
class Rows:
    batch: Batch
    columns: dict[str, Column]
    failures: dict[int, str]
    period: float | None
    readings: list[str]


def read_rows(sheet: Sheet, settings: TableSettings) -> Rows:
    sheet = sheet.without(_notes(sheet))
    meanings = settle(sheet.fields, settings.columns)
    if not _of(meanings, "figure"):
        headers = ", ".join(f'"{field.header.text}"' for field in sheet.fields[:8])
        raise InputError(
            f'none of {headers} is a result; name one like "latency [ms]", '
            'or say so with --column "HEADER=latency [ms]"'
        )
    mark = _mark(sheet, meanings, settings)
    period = _period(meanings, mark)
    batch = _batch(meanings, mark, len(sheet.lines))
    failures = _stated_failures(meanings)
    reader = _Reader(meanings, mark, batch, settings.voltage, failures)
    rows = _stacked(reader)
    readings = [_reading(field, meaning, reader) for field, meaning in meanings.items()]
    readings += [f'from the sheet "{cells.visible(sheet.name)}"'] * bool(sheet.name)
    readings += ["each column of the file is read as a row"] * sheet.turned
    if sheet.left_out:
        more = ", ..." if len(sheet.left_out) > 8 else ""
        readings.append(f"left out as notes: row {', '.join(map(str, sheet.left_out[:8]))}{more}")
    return replace(rows, period=period, readings=readings)


def _of(meanings: Meanings, role: str) -> list[Field]:
    return [field for field, meaning in meanings.items() if meaning.role == role]


def _notes(sheet: Sheet) -> set[int]:
    """Rows of words: they have no number, say nothing of a failure, and leave most cells empty."""
    found = set()
    for row, texts in enumerate(zip(*(field.cells for field in sheet.fields), strict=True)):
        if not texts[-1][:1].isdigit() and not any(map(cells.amount, texts)):
            filled = [text for text in texts if text]
            prose = len(filled) == 1 or filled[0].count(" ") > 1 or filled[0].endswith(":")
            if prose and not any(map(cells.says_failed, filled[1:])):
                found.add(row)
    if len(found) == len(sheet.lines):
        raise InputError("has no numbers below its header; add a row for each measurement")
    return found


def _mark(sheet: Sheet, meanings: Meanings, settings: TableSettings) -> DecimalMark:
    if settings.decimal:
        return "." if settings.decimal == "point" else ","
    used = [field for field, meaning in meanings.items() if meaning.name]
    marked = {
        parts.digits: (field, cell)
        for field in used
        for cell in islice((cell for cell in field.cells if "." in cell or "," in cell), 2000)
        if (parts := cells.amount(cell))
    }
    if mark := decimal_mark(marked):
        return mark
    commas = [digits for digits in marked if "," in digits]
    if not commas and sheet.separator != ";":
        return "."
    field, cell = marked[(commas or list(marked))[0]]
    raise field.fault(
        cell,
        "could have decimals or thousands; say which mark is decimal with --decimal point or "
        "--decimal comma (in a study, decimal under [target])",
    )


def _period(meanings: Meanings, mark: DecimalMark) -> float | None:
    """From a column, if it is the same in every row, or from a header such as `over 3 ms`."""
    for field in _of(meanings, "period"):
        periods = values.numbers(field, meanings[field].unit, mark).value
        periods = periods[periods > 0]
        if len(periods) and periods.max() <= _SAME_PERIOD * periods.min():
            return float(f"{np.median(periods):.9g}")
        meanings[field] = Meaning("knob", field.header.slug, field.header.unit)
    averages = (field for field, meaning in meanings.items() if meaning.name == "average_power")
    return next((field.header.quantity("time") for field in averages), None)


def _check_dittos(knobs: list[Field]) -> None:
    """Blanks that stand for the value above would make different configurations look alike."""
    for field in (field for field in knobs if field.cells[0] and "" in field.cells):
        above = ""
        filled = [(above := cell or above) for cell in field.cells]
        written = list(zip(*(other.cells for other in knobs), strict=True))
        follows = len(set(zip(written, filled, strict=True)))
        if follows > len(set(written)):
            raise field.fault("", "could be a value or stand for the one above; fill in the blanks")


def _batch(meanings: Meanings, mark: DecimalMark, height: int) -> Batch:
    _check_dittos(_of(meanings, "knob"))
    knobs = [values.knob(field, meanings[field], mark) for field in _of(meanings, "knob")]
    if not knobs and not any(meaning.backend for meaning in meanings.values()):
        knobs = [(Knob("row", tuple(range(1, height + 1))), np.arange(height))]
    codes = np.array([codes for _, codes in knobs], dtype=np.int32).reshape(len(knobs), height)
    return Batch(tuple(knob for knob, _ in knobs), codes.T)


def _stated_failures(meanings: Meanings) -> dict[int, str]:
    reasons = [field.cells for field in _of(meanings, "reason")]
    return {
        row: next(filter(None, (texts[row] for texts in reasons)), status)
        for field in _of(meanings, "status")
        for row, status in enumerate(field.cells)
        if status != "ok" and cells.says_failed(status)
    }


@dataclass(frozen=True, eq=False)
class _Reader:
    meanings: Meanings
    mark: DecimalMark
    batch: Batch
    voltage: float | None
    failures: dict[int, str]

    def figures(self, field: Field, failures: dict[int, str]) -> Iterator[tuple[str, Column]]:
        """The figures in a column. What it says of failures is added to `failures`."""
        meaning = self.meanings[field]
        fields = {meaning.name: field}
        if meaning.name == "metrics.delegated":
            fields["metrics.delegated"], fields["metrics.operators"] = values.shares(field)
        for name, part in fields.items():
            if not any(part.cells):
                continue
            read = values.numbers(part, meaning.unit, self.mark, own=name.startswith("metrics."))
            failures |= {row: text for row, text in read.failures.items() if row not in failures}
            if not name.startswith("metrics.") and name != "sqnr":
                wrong = read.value <= 0 if name in _ABOVE_ZERO else read.value < 0
                for row in (row for row in np.flatnonzero(wrong) if row not in self.failures):
                    raise field.fault(field.cells[row], "is not above zero; leave it blank")
            factor = 1.0 if name.startswith("metrics.") else self.factor(field)[0]
            column = Column.of(read.value * factor, "imported", read.spread * factor)
            yield name, replace(column, provenance=np.maximum(column.provenance, self._ranks()))

    def factor(self, field: Field) -> tuple[Floats | float, str]:
        """What turns a current into a power or cycles into a time, and its name."""
        unit = self.meanings[field].unit
        if unit and unit.dimension == "current":
            return self._volts(field)
        if not unit or unit.dimension != "cycles":
            return 1.0, ""
        clocks = CLOCKS[::-1] if "npu" in field.header.words else CLOCKS
        for name in (name for name in clocks if name in self.batch.names):
            return 1 / self.batch.lookup(name, float), f" / {name}"
        if hertz := field.header.quantity("frequency"):
            return 1 / hertz, f" / {show(hertz, 'frequency')}"
        raise ask(field, 'has cycles, but there is no column "core_clock [MHz]"', "metric")

    def _volts(self, field: Field) -> tuple[Floats | float, str]:
        if volts := self.voltage or field.header.quantity("voltage"):
            return volts, f" x {volts:g} V"
        # A core's voltage is not that of the rail on which a board's current is measured.
        supplies = [
            other
            for other in self.meanings
            if other.unit
            and other.unit.dimension == "voltage"
            and ("core" in other.header.words) <= ("core" in field.header.words)
        ]
        if len(supplies) != 1:
            raise InputError(
                f'column "{field.header.text}" is a current; say at which supply voltage with '
                "--voltage 1.8V (in a study, voltage under [target])"
            )
        read = values.numbers(supplies[0], supplies[0].unit, self.mark).value
        return np.where(read > 0, read, np.nan), f' x "{supplies[0].header.text}"'

    def _ranks(self) -> Ints:
        """An estimate that was exported stays an estimate."""
        ranks = np.zeros(len(self.batch), dtype=np.uint8)
        for field in _of(self.meanings, "provenance"):
            known: dict[str, int] = {name: rank for rank, name in enumerate(PROVENANCES)}
            ranks[:] = [known.get(cell.lower(), 0) for cell in field.cells]
        return ranks


def _stacked(reader: _Reader) -> Rows:
    """Columns for each backend or repeat become rows, which is how other tables have them."""
    meanings, batch = reader.meanings, reader.batch
    fields = _of(meanings, "figure")
    variant = {field: (meanings[field].backend, meanings[field].repeat) for field in fields}
    variants = list(dict.fromkeys(v for v in variant.values() if any(v))) or [("", "")]
    count, height = len(variants), len(batch)
    layers: list[dict[str, Column]] = []
    failures: dict[int, str] = {}
    for index, (backend, repeat) in enumerate(variants):
        failed = dict(reader.failures)
        layer: dict[str, Column] = {}
        for field in fields:
            if variant[field] in ((backend, repeat), ("", "")):
                layer |= reader.figures(field, failed)
        if backend == "cpu" and "metrics.delegated" in layer:
            layer["metrics.delegated"] = Column.of(np.zeros(height), "imported")
        layers.append(layer)
        failures |= {row * count + index: text for row, text in failed.items()}
    if count == 1:
        return Rows(batch, layers[0], failures, None, [])
    blank = Column.of(np.full(height, np.nan), "imported")
    columns = {
        name: Column(*(
            np.stack([getattr(layer.get(name, blank), part) for layer in layers], axis=1).ravel()
            for part in ("value", "low", "high", "provenance")
        ))
        for name in dict.fromkeys(name for layer in layers for name in layer)
    }  # fmt: skip
    knobs, codes = batch.knobs, np.repeat(batch.codes, count, axis=0)
    backends = tuple(dict.fromkeys(backend for backend, _ in variants))
    if any(backends):
        knobs += (Knob("processor" if "backend" in batch.names else "backend", backends),)
        chosen = np.tile([backends.index(backend) for backend, _ in variants], height)
        codes = np.column_stack([codes, chosen])
    return Rows(Batch(knobs, codes), columns, failures, None, [])


def _reading(field: Field, meaning: Meaning, reader: _Reader) -> str:
    unit = f" in {meaning.unit.symbol}" if meaning.unit else ""
    if meaning.role == "figure":
        own = meaning.name.startswith("metrics.")
        how = f"{meaning.name}{unit}{'' if own else reader.factor(field)[1]}"
        how += f", with backend={meaning.backend}" * bool(meaning.backend)
        how += f", repeat {meaning.repeat}" * bool(meaning.repeat)
    elif meaning.role == "knob":
        how = f"knob {meaning.name}{unit}"
        how += "; a blank is a value of its own, not the one above" * ("" in field.cells)
    else:
        how = "not used" if meaning.role == "note" else f"{meaning.role}{unit}"
        how += "; a row that says it failed cannot win" * (meaning.role == "status")
    return f'"{field.header.text}": {how}'
