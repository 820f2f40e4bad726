"""What a search's fitted model expects of the best configuration's untried neighbours."""

from functools import lru_cache

import numpy as np

from dse.results.run import Run
from dse.space import Space
from targets.figures import POWERS
from targets.result import Results

_MOST_VALUES = 150


@lru_cache(maxsize=1)
def outlook(run: Run) -> Results | None:
    """Predict the best configuration, and all that differ from it in one knob.

    A search tries a dozen configurations, too few to draw a sweep from. None for a run that
    covers its space, or that has no physics to carry a few trials further.
    """
    results, best = run.results, run.verdict.best
    figures = [name for name in ("latency", *POWERS) if name in results.columns]
    if not run.plan.kind.measures or best is None or not run.estimate or not figures:
        return None
    space = Space(run.plan.knobs, run.plan.rules)
    own = results.batch.codes[best]
    blocks = []
    for column, size in enumerate(space.shape):
        spread = np.linspace(0, size - 1, min(size, _MOST_VALUES)).round().astype(int)
        near = np.clip(own[column] + np.arange(-1, 2), 0, size - 1)
        values = np.union1d(spread, near)
        blocks.append(np.tile(own, (len(values), 1)))
        blocks[-1][:, column] = values
    codes = np.unique(np.concatenate(blocks), axis=0)
    batch = space.batch(codes[space.legal(codes)])
    batch = batch.take(run.estimate.evaluate_all(batch).ok)
    if len(batch) < 2 or not batch.matches(results.batch.config(best)).any():
        return None
    from dse.insights.predict import forecast  # scipy takes a third of a second to import.

    return forecast(run, batch, figures)
