"""A table of earlier measurements as results, with an account of how it was read."""

import hashlib
import json
from dataclasses import dataclass

import numpy as np

from power.errors import InputError
from power.quantities import show
from targets.knobs import Batch, Ints
from targets.pooling import pool
from targets.result import Column, Results
from targets.table.figures import derive
from targets.table.rows import Rows, read_rows
from targets.table.settings import TableSettings
from targets.table.sheet import open_sheet


@dataclass(frozen=True, eq=False)
class Table:
    results: Results
    """A row for each distinct configuration, in the order of the file."""
    period: float | None
    """As the table states it."""
    readings: tuple[str, ...]
    """How each column was read, and what was derived, merged or left out."""

    @property
    def digest(self) -> str:
        """Of the content as read, so the same for a table that is saved another way."""
        results = self.results
        knobs = sorted(zip(results.batch.knobs, results.batch.codes.T, strict=True),
                       key=lambda pair: pair[0].name)  # fmt: skip
        names = sorted(results.columns)
        described = [[(k.name, k.values) for k, _ in knobs], names, results.failures, self.period]
        found = hashlib.sha256(json.dumps(described).encode())
        arrays = [results.failure_codes, *(codes for _, codes in knobs)]
        for column in map(results.columns.__getitem__, names):
            arrays += [column.value, column.low, column.high, column.provenance]
        for array in arrays:
            # Single precision hides the last digits, which depend on the unit in the file.
            with np.errstate(over="ignore"):
                found.update(np.nan_to_num(array, nan=-1).astype("<f4").tobytes())
        return found.hexdigest()[:12]


def read_table(settings: TableSettings, period: float | None = None) -> Table:
    """`period` is the study's, for an average that must be derived from active and sleep power."""
    try:
        rows = read_rows(open_sheet(settings.path, settings.sheet), settings)
    except InputError as error:
        raise InputError(f"{settings.path}: {error}") from None
    stated = rows.period
    if "average_power" in rows.columns:
        period = None
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        readings = [*rows.readings, *derive(rows.columns, stated or period)]
        results = _merged(rows)
    if stated:
        readings.append(f"period = {show(stated, 'time')}")
    if len(results) < len(rows.batch):
        readings.append(
            f"{len(rows.batch):,} measurements of {len(results):,} configuration"
            f"{'s' * (len(results) > 1)}: repeats give "
            "the worst latency, and means with 95 % intervals"
        )
    return Table(results, stated, tuple(readings))


def _groups(batch: Batch) -> tuple[Ints, Ints]:
    """The first row of each configuration, and which configuration each row is."""
    key = np.zeros(len(batch), dtype=np.int64)
    for knob, codes in zip(batch.knobs, batch.codes.T, strict=True):
        if int(key.max()) * len(knob.values) > 2**61:
            key = np.unique(key, return_inverse=True)[1]
        key = key * len(knob.values) + codes
    _, first, inverse = np.unique(key, return_index=True, return_inverse=True)
    return np.sort(first), np.argsort(np.argsort(first))[inverse]


def _merged(rows: Rows) -> Results:
    """A configuration has failed if as many of its repeats failed as gave results."""
    first, groups = _groups(rows.batch)
    count, failed = len(first), np.array(list(rows.failures), dtype=int)
    measured = np.any([~np.isnan(column.value) for column in rows.columns.values()], axis=0)
    measured[failed] = False
    lost = np.bincount(groups[failed], minlength=count)
    bad = lost >= np.bincount(groups[measured], minlength=count)
    reasons = {int(groups[row]): text for row, text in reversed(rows.failures.items())}
    listed: dict[str, int] = {}
    codes = np.full(count, -1, dtype=np.int32)
    for group in np.flatnonzero(bad):
        codes[group] = listed.setdefault(reasons.get(group, "no results in the table"), len(listed))
    unused = ~measured | bad[groups]
    blank = Column.of(np.array([np.nan]), "imported")
    columns = {
        name: column.patched(unused, blank) if unused.any() else column
        for name, column in rows.columns.items()
    }
    if count < len(groups):
        columns = {name: pool(name, column, groups, count) for name, column in columns.items()}
    known = {name: column for name, column in columns.items() if not np.isnan(column.value).all()}
    return Results(rows.batch.take(first), known, codes, tuple(listed))
