"""One result for a configuration that was evaluated more than once."""

from collections.abc import Hashable, Sequence

import numpy as np

from dse.results.plan import Record
from power.provenance import PROVENANCES
from targets.knobs import Config
from targets.result import Figure, Result

_WORST_OF_ALL = ("latency", "peak_power")
# Student's t, one-sided 95 %, for two to five repeats.
_T = (6.31, 2.92, 2.35, 2.13)


def identity(config: Config) -> Hashable:
    return frozenset(config.items())


def merge(records: Sequence[Record]) -> list[tuple[Config, Result]]:
    """A result for each configuration, in the order first tried.

    Sign-off replaces what the search saw, because the search favours whatever read low by luck.
    """
    grouped: dict[Hashable, list[Record]] = {}
    for record in records:
        grouped.setdefault(identity(record.config), []).append(record)
    return [(found[0].config, _settled(found)) for found in grouped.values()]


def _settled(records: list[Record]) -> Result:
    # A trial that is tried again starts with a clean slate.
    records = records[max((n for n, r in enumerate(records) if r.role == "search"), default=0) :]
    fresh = [record.result for record in records if record.role == "sign_off"]
    good = [result for result in fresh if result.failure is None]
    # One lost repeat may be the bench's fault. As many lost as kept is the configuration's.
    if fresh and 2 * len(good) <= len(fresh):
        reason = next(result.failure for result in fresh if result.failure)
        return Result(failure=f"in sign-off: {reason}")
    if good:
        names = [name for name in good[0].figures if all(name in r.figures for r in good)]
        return Result({name: _pooled(name, [r.figures[name] for r in good]) for name in names})
    trials = [record for record in records if record.role in ("search", "build")]
    return (trials or records)[-1].result


def _pooled(name: str, figures: list[Figure]) -> Figure:
    """Repeats share the meter's gain error, so their scatter only ever widens the interval."""
    value, low, high = np.array([(f.value, f.low, f.high) for f in figures]).T
    provenance = max((figure.provenance for figure in figures), key=PROVENANCES.index)
    if name in _WORST_OF_ALL:
        return Figure(float(value.max()), float(low.max()), float(high.max()), provenance)
    count = len(figures)
    scatter = _T[min(count, 5) - 2] * value.std(ddof=1) / np.sqrt(count) if count > 1 else 0.0
    floor = -np.inf if name == "sqnr" or name.startswith("metrics.") else 0.0
    ends = max(float(low.mean() - scatter), floor), float(high.mean() + scatter)
    return Figure(float(value.mean()), *ends, provenance)
