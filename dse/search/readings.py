"""What repeats and intervals say of each reading: a better mean, and its standard error."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from dse.results.history import History, histories
from dse.results.plan import Record
from dse.sampler.problem import scatter_of
from dse.space import Space
from targets.figures import kind_of
from targets.knobs import Batch
from targets.result import Column, Result, Results

_Z95 = 1.96
_MEDIAN_STEP = 0.6745 * np.sqrt(2)
"""The median distance between two draws of a standard normal."""


def with_repeats(results: Results, records: Sequence[Record]) -> Results:
    """Give the search's trials the means of their sign-offs, and a column of scatter for each.

    A worst case stays as it was read, since no repeat can make it better.
    """
    made = histories([record for record in records if record.role in ("search", "sign_off")])
    groups = [own.records for own in made]
    keys = Space(results.batch.knobs).keys
    row_of = {key: row for row, key in enumerate(keys(results.batch.codes).tolist())}
    codes = Batch.of([own[0].config for own in groups], results.batch.knobs).codes
    by_row = {
        row_of[key]: own
        for key, own in zip(keys(codes).tolist(), groups, strict=True)
        if key in row_of
    }
    signed = {row: good for row, own in by_row.items() if (good := History(own).sign_offs)}
    columns = dict(results.columns)
    for name in results.reported:
        if kind_of(name).pooling == "worst":
            continue
        column, usual = columns[name], _usual_share(name, [by_row[row] for row in signed])
        shift, scatter = np.zeros((2, len(results)))
        for row, own in by_row.items():
            if basis := _having(name, signed.get(row, own[-1:])):
                mean = sum(one.figures[name].value for one in basis) / len(basis)
                stated = sum(_stated_share(name, one) for one in basis) / len(basis)
                shift[row] = mean - column.value[row] if row in signed else 0.0
                scatter[row] = max(stated, usual) * abs(mean) / len(basis) ** 0.5
        value, low, high = (end + shift for end in (column.value, column.low, column.high))
        columns[name] = Column(value, low, high, column.provenance)
        columns[scatter_of(name)] = Column.of(scatter, "estimated")
    return replace(results, columns=columns)


def _having(name: str, records: Sequence[Record]) -> list[Result]:
    return [r.result for r in records if name in r.result.figures and not r.result.failure]


def _stated_share(name: str, result: Result) -> float:
    """A meter states the scatter of average power, which its other figures share."""
    power = result.figures.get("average_power")
    if kind_of(name).source != "meter" or not (power and power.value):
        return 0.0
    return result.noise.get("average_power", 0.0) / _Z95 / power.value


def _usual_share(name: str, groups: Sequence[Sequence[Record]]) -> float:
    """Estimate it from one repeat to the next, so that neither an outlier nor drift sways it."""
    steps = []
    for own in groups:
        for one, other in pairwise(result.figures[name].value for result in _having(name, own)):
            steps.append(abs(one - other) / ((abs(one) + abs(other)) / 2 or 1.0))
    return float(np.median(steps) / _MEDIAN_STEP) if steps else 0.0
