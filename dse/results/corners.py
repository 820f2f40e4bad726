"""A run's results at each corner, which are its layers, and the worst of them."""

from collections.abc import Sequence

import numpy as np

from dse.judging.budget import Budget
from power.notice import Notice
from targets.corners import at
from targets.figures import is_quality, kind_of
from targets.knobs import Config, Floats, Mask
from targets.result import Column, Results


def badness(layers: Sequence[Results], figure: str, budget: Budget) -> Floats:
    """Return a figure at each corner (rows), with the sign that makes more worse."""
    return np.array([layer.values(figure) for layer in layers]) * (budget.sense(figure) or 1)


def worst(layers: Sequence[Results], corners: Sequence[Config], budget: Budget) -> Results:
    """Take each figure at its own worst corner. A failure at any corner fails the row."""
    codes = np.full(len(layers[0]), -1)
    failures: list[Notice] = []
    for layer, corner in zip(layers, corners, strict=True):
        codes = np.where((codes < 0) & ~layer.ok, layer.failure_codes + len(failures), codes)
        failures += [failure.after(at(corner)) for failure in layer.failures]
    columns, unknown = {}, Column.of_figures([None])
    for name in dict.fromkeys(name for layer in layers for name in layer.columns):
        each = [layer.column(name) for layer in layers]
        value, low, high, rank = map(np.array, zip(*(vars(c).values() for c in each), strict=True))
        pick = np.fmin if budget.sense(name) < 0 else np.fmax
        ends = pick.reduce(low), pick.reduce(high)
        if is_quality(name) and not _has_one_side(name, budget):
            ends = np.fmin.reduce(low), np.fmax.reduce(high)
        weakest = np.where(np.isnan(value), 0, rank).max(axis=0)
        columns[name] = Column(pick.reduce(value), *ends, weakest).patched(codes >= 0, unknown)
    return Results(layers[0].batch, columns, codes, tuple(failures))


def _has_one_side(figure: str, budget: Budget) -> bool:
    """A metric that is bounded on both sides, or on neither, is bad at either end."""
    sides = {-1 if limit.floor else 1 for limit in budget.limits if limit.figure == figure}
    return sides == {budget.sense(figure)} or (not sides and kind_of(figure).better is not None)


def lacking(layers: Sequence[Results], judged: Sequence[str]) -> Mask:
    """Mark, for each corner (rows), the configurations that lack a judged figure there."""
    return np.array([np.isnan(sum(layer.values(n) for n in judged)) & layer.ok for layer in layers])
