"""What repeats of the reference configuration tell: drift in time, and offsets between benches."""

from collections.abc import Iterator, Sequence

import numpy as np

from dse.repeats import identity
from dse.store.plan import Record

_WATCHED = ("latency", "average_power")
_NOTABLE = 0.02


def _readings(records: Sequence[Record]) -> Iterator[tuple[str, dict[str, list[float]]]]:
    """For each watched figure, the reference's values on each bench, in order."""
    references = [record for record in records if record.role == "reference"]
    if not references:
        return
    reference = identity(references[-1].config)
    for name in _WATCHED:
        by_bench: dict[str, list[float]] = {}
        for record in records:
            figure = record.result.figures.get(name)
            wanted = record.role in ("search", "reference") and identity(record.config) == reference
            if wanted and figure and figure.value > 0:
                by_bench.setdefault(record.bench, []).append(figure.value)
        yield name.replace("_", " "), by_bench


def drift(records: Sequence[Record]) -> list[str]:
    found = []
    for name, by_bench in _readings(records):
        for bench, values in by_bench.items():
            change = values[-1] / values[0] - 1
            # Scatter shows as steps back; a drift is a change that stands out from them.
            back = np.diff(values) * -np.sign(change) / values[0]
            if abs(change) > max(_NOTABLE, 2 * back.max(initial=0.0)):
                place = f" on {bench}" if len(by_bench) > 1 else ""
                found.append(
                    f"Drift: the reference's {name} moved by {change:+.1%}{place} during the run. "
                    "Let the board reach a steady temperature, and run again."
                )
    return found


def bench_offsets(records: Sequence[Record]) -> list[str]:
    found = []
    for name, by_bench in _readings(records):
        levels = {bench: float(np.median(values)) for bench, values in by_bench.items()}
        if len(levels) > 1:
            low, high = min(levels, key=levels.__getitem__), max(levels, key=levels.__getitem__)
            if (offset := levels[high] / levels[low] - 1) > _NOTABLE / 2:
                found.append(
                    f"Offset between benches: the reference's {name} is {offset:.1%} higher "
                    f"on {high} than on {low}."
                )
    return found
