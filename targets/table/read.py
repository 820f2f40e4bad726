"""A table of earlier measurements as results, with an account of how it was read."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from power.cells import MARKS, WHICH_MARK
from power.digests import digest_of_bytes
from power.errors import InputError
from power.notice import Notice
from power.quantities import show
from power.text import counted, printable
from targets.figures import is_metric
from targets.knobs import Batch
from targets.pooling import pool
from targets.result import Column, Results
from targets.table import vela
from targets.table.corrections import as_told
from targets.table.derived import derive
from targets.table.intervals import interval_columns
from targets.table.meanings import Meanings, corner_column, has_results, rate_seconds, settle
from targets.table.rows import Rows, batch_of, groups_of, is_note, periods_of
from targets.table.settings import TableSettings
from targets.table.sheet import Subject, open_sheet
from targets.table.timing import is_stage
from targets.table.vocabulary import is_known, likely_timing
from targets.workload import HOP

_NO_RESULTS = Notice("no_results", "no results in the table")


@dataclass(frozen=True, eq=False)
class Table:
    results: Results
    """It has a row for each distinct configuration, in the order of the file."""
    period: float | None
    readings: tuple[str, ...]
    """These say how each column was read, and what was derived, merged or left out."""
    corners: tuple[str, ...] = ()
    """These of its knobs are really corners."""
    units: Mapping[str, str] = field(default_factory=dict)
    """Each `metrics.NAME` that has a unit, with its symbol. Its values are in that unit."""

    @property
    def digest(self) -> str:
        """The content is hashed as it was read, so saving it another way changes nothing."""
        results, batch = self.results, self.results.batch
        order, names = np.argsort(batch.names), sorted(results.columns)
        knobs = [(batch.knobs[n].name, batch.knobs[n].values) for n in order]
        arrays = [results.failure_codes, *batch.codes.T[order]]
        for column in map(results.columns.__getitem__, names):
            arrays += [column.value, column.low, column.high, column.provenance]
        # Single precision hides the last digits, which depend on the unit in the file.
        with np.errstate(over="ignore"):
            data = [np.nan_to_num(array, nan=-1).astype("<f4").tobytes() for array in arrays]
        described = json.dumps(
            [knobs, names, list(map(str, results.failures)), self.period, *self.corners]
        ).encode()
        return digest_of_bytes(b"".join([described, *data]))


def read_table(
    settings: TableSettings,
    period: float | None = None,
    sample_rate: float | None = None,
    corners: Sequence[str] = (),
) -> Table:
    """The study's period, or its sample rate, gives an average from active and sleep power.

    `corners` are the names of the study's.
    """
    try:
        return _read(settings, period, sample_rate, corners)
    except InputError as error:
        raise InputError(f"{settings.path}: {error}") from None


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def _read(
    settings: TableSettings, period: float | None, sample_rate: float | None, named: Sequence[str]
) -> Table:
    sheet = open_sheet(settings.path, settings.sheet, Subject(is_known, has_results, is_note))
    fields, stated_meanings, goals = as_told(sheet, settings)
    by_vela = vela.is_summary([column.header.text for column in fields])
    if by_vela:
        by_maker = vela.meanings_of(fields)
        fields, stated_meanings = list(by_maker), by_maker | stated_meanings
    stated_meanings |= {corner_column(fields, name): f"corner.{name}" for name in named}
    ends = interval_columns(fields, stated_meanings)
    fields = [column for column in fields if not any(column in own for own in ends.values())]
    meanings = settle(fields, stated_meanings)
    used = [column for column, meaning in meanings.items() if meaning.name]
    question = f"{WHICH_MARK} (in a study, decimal under [target])"
    mark = MARKS.get(settings.decimal) or sheet.mark(used, question)
    stated, own = periods_of(meanings, mark)
    rows = Rows(
        meanings,
        mark,
        batch_of(meanings, mark),
        settings.voltage,
        "estimated" if by_vela else "imported",
        ends,
    )
    batch, columns, failures = rows.stacked()
    if own is not None:
        own = own.repeat(len(batch) // len(own))
    if sample_rate and any(knob.name == HOP and knob.is_numeric for knob in batch.knobs):
        written = stated or own
        own, stated = batch.lookup(HOP, float) / sample_rate, None
        if written is not None and not np.allclose(written, own, rtol=0.02, atol=0):
            raise InputError(
                "its period is not hop / workload.sample_rate; correct one, or drop it"
            )
    period = stated or (None if "average_power" in columns else period)
    readings = [*map(rows.reading, fields), *sheet.readings, *goals]
    readings += [
        f'"{printable(old)}" is read as "{printable(new)}"' for old, new in settings.cells.items()
    ]
    if by_vela:
        readings.append(vela.READING)
    readings += derive(columns, period if own is None else own, _rate(meanings), _added(meanings))
    if own is not None and "latency" in columns:
        columns["period_use"] = columns["latency"].times(1 / own)
        readings.append("each row has a period of its own, within which its frame must end")
    if "latency" not in columns:
        readings += _no_latency(meanings)
    results = _merged(batch, columns, failures)
    if stated:
        readings.append(f"period = {show(stated, 'time')}")
    if len(results) < len(batch):
        readings.append(
            f"{len(batch):,} measurements of {counted(len(results), 'configuration')}: "
            "repeats give the worst time, peak, size and SQNR, the mean power and energy with a "
            "95 % interval, the mean and range of a metric, and any failure"
        )
    corners = tuple(meaning.name for meaning in meanings.values() if meaning.is_corner)
    units = {
        meaning.name: unit.symbol
        for column, meaning in meanings.items()
        if is_metric(meaning.name) and (unit := meaning.unit or column.unit)
    }
    return Table(results, stated, tuple(readings), corners, units)


def _added(meanings: Meanings) -> dict[str, float]:
    """Return the stages that count towards the latency. Ask, unless the table has their total."""
    times = {m.name: f for f, m in meanings.items() if m.name in ("latency", "inference")}
    whole = {"total", "end", "e2e", "overall", "pipeline", "incl", "including"}
    has_total = len(times) == 2 or any(whole & set(f.header.words) for f in times.values())
    stages = [
        column
        for column, meaning in meanings.items()
        if is_stage(column.header) and column.unit and column.unit.dimension == "time"
        if not meaning.stated and is_metric(meaning.name) and not is_metric(column.header.text)
    ]
    if stages and times and not has_total:
        add, omit = (
            " ".join(f'--column "{column.alias}={word}"' for column in stages)
            for word in ("add", "metric")
        )
        raise InputError(
            f'column "{stages[0].header.text}" is a time that the latency may leave out; add it '
            f"with {add}, or judge without it with {omit} (in a study, under [target.columns])"
        )
    return {m.name: m.unit.scale for m in meanings.values() if m.is_added and m.unit}


def _rate(meanings: Meanings) -> tuple[str, float] | None:
    """Return the rate that gives the latency of a table without times."""
    rates = {column: meaning for column, meaning in meanings.items() if meaning.is_rate}
    rates = {column: one for column, one in rates.items() if one.stated} or rates
    timed = any(meaning.name in ("latency", "inference") for meaning in meanings.values())
    if len(rates) > 1 and not timed:
        first = next(iter(rates))
        raise first.ask("is one of several rates that could give the latency", "rate", "metric")
    batches = (column for column in meanings if "batch" in column.header.words)
    if not timed and any(set(column.cells) != {"1"} for column in batches):
        # A batch's results all come at its end, however many there are in a second.
        rates = {column: meaning for column, meaning in rates.items() if meaning.stated}
    return next(((one.name, rate_seconds(column) or 1.0) for column, one in rates.items()), None)


def _no_latency(meanings: Meanings) -> list[str]:
    """Say how a metric would become the latency, for a budget that turns out to need one."""
    column = next((column for column, meaning in meanings.items() if is_metric(meaning.name)), None)
    if column is None:
        return []
    return [
        f"no column is a latency; one would be with {column.naming(likely_timing(column.header))}"
    ]


def _merged(batch: Batch, columns: dict[str, Column], failures: dict[int, Notice]) -> Results:
    """A configuration has failed if any of its repeats failed, or none gave results."""
    first, groups = groups_of(batch)
    count, failed = len(first), np.array(list(failures), dtype=int)
    measured = np.any([~np.isnan(column.value) for column in columns.values()], axis=0)
    measured[failed] = False
    lost = np.bincount(groups[failed], minlength=count)
    bad = (lost > 0) | (np.bincount(groups[measured], minlength=count) == 0)
    reasons = {int(groups[row]): text for row, text in reversed(failures.items())}
    listed: dict[Notice, int] = {}
    codes = np.full(count, -1, dtype=np.int32)
    for group in np.flatnonzero(bad):
        codes[group] = listed.setdefault(reasons.get(group, _NO_RESULTS), len(listed))
    unused = ~measured | bad[groups]
    blank = Column.of(np.array([np.nan]), "imported")
    columns = {
        name: column.patched(unused, blank) if unused.any() else column
        for name, column in columns.items()
    }
    if count < len(groups):
        columns = {name: pool(name, column, groups, count) for name, column in columns.items()}
    known = {name: column for name, column in columns.items() if not np.isnan(column.value).all()}
    return Results(batch.take(first), known, codes, tuple(listed))
