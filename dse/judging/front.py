"""The Pareto front of two figures, both of which should be small."""

import numpy as np

from targets.knobs import Floats, Ints

_SAMPLE = 4096


def front(x: Floats, y: Floats) -> Ints:
    """Return the rows that no other beats, by rising x. Of equal rows the first stands for all."""
    rows = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if len(rows) > 4 * _SAMPLE:
        # The front of a sample rules out most rows, which saves sorting them.
        sample = rows[:: len(rows) // _SAMPLE]
        rough = sample[front(x[sample], y[sample])]
        steps = np.append(np.inf, y[rough])
        rows = rows[y[rows] <= steps[np.searchsorted(x[rough], x[rows], side="right")]]
    rows = rows[np.lexsort((y[rows], x[rows]))]
    best_before = np.append(np.inf, np.minimum.accumulate(y[rows])[:-1])
    return np.compress(y[rows] < best_before[: len(rows)], rows)
