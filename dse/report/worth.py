"""What each knob is worth, from trials that differ in that knob alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dse.contrasts import compared_rows, distances, families, pairs, sizes
from dse.store.folder import Run
from targets.knobs import Knob, Value

_MOST_VALUES = 3
_MOST_PAIRED = 64
"""Of a knob with more values than this, only direct neighbours of the best are compared."""


@dataclass(frozen=True)
class Change:
    """One knob of the best configuration, set to another value."""

    knob: str
    old: Value
    new: Value
    effects: dict[str, float]
    """The change of each figure, in SI."""
    row: int | None
    """The trial that shows it. None if it was not tried, and other pairs of trials show it."""


def changes(run: Run, figures: Sequence[str], most: int) -> list[Change]:
    """A few for each knob, starting with the knob that moves the first figure furthest."""
    best = run.verdict.best
    if best is None or not figures:
        return []
    by_knob = [
        _telling(knob, list(_tried(run, best, column, figures)), figures[0])
        for column, knob in enumerate(run.results.batch.knobs)
        if knob.name != "row"
    ]
    ranked = sorted(
        filter(None, by_knob), key=lambda found: -max(abs(c.effects[figures[0]]) for c in found)
    )[:most]
    each = max(n for n in range(1, 5) if sum(len(found[:n]) for found in ranked) <= most)
    return [change for found in ranked for change in found[:each]]


def _tried(run: Run, best: int, column: int, figures: Sequence[str]) -> Iterator[Change]:
    results, rows = run.results, compared_rows(run)
    values = {name: results.values(name) for name in figures}
    rows = rows[np.isfinite(sum(array[rows] for array in values.values()))]
    if best not in rows:
        return
    batch, knob = results.batch.take(rows), results.batch.knobs[column]
    codes, own = batch.codes[:, column], results.batch.codes[best, column]
    near = np.flatnonzero((distances(batch, int(np.argmax(rows == best))) == 1) & (codes != own))
    direct = dict(zip(codes[near].tolist(), rows[near].tolist(), strict=True))
    for code, row in direct.items():
        effects = {name: float(array[row] - array[best]) for name, array in values.items()}
        yield Change(knob.name, knob.values[own], knob.values[code], effects, row)
    others = set(codes.tolist()) - direct.keys() - {own}
    if len(others) > _MOST_PAIRED or (direct and knob.is_numeric):
        return
    family = families(batch, column)
    for code in sorted(others):
        old, new = pairs(family, np.flatnonzero(codes == own), np.flatnonzero(codes == code))
        if len(old):
            effects = {n: float(np.median(a[rows[new]] - a[rows[old]])) for n, a in values.items()}
            yield Change(knob.name, knob.values[own], knob.values[code], effects, None)


def _telling(knob: Knob, found: list[Change], figure: str) -> list[Change]:
    """Of numbers, the step down, the step up and the largest; of names, the best few."""
    by_value = sizes(knob)
    if by_value is None or not found:
        return sorted(found, key=lambda change: change.effects[figure])[:_MOST_VALUES]
    size = dict(zip(knob.values, by_value, strict=True))
    found = sorted(found, key=lambda change: size[change.new])
    below = [change for change in found if size[change.new] < size[change.old]]
    above = found[len(below) :]
    return [*below[-1:], *above[:1], *above[1:][-1:]]
