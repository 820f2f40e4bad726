"""What repeats of the reference configuration tell: drift in time, and offsets between benches."""

from collections.abc import Iterator, Sequence

import numpy as np

from dse.results.plan import Record
from dse.results.repeats import identity
from power.notice import Notice
from targets.result import Figure

_NOTABLE = 0.02


def _readings(records: Sequence[Record]) -> Iterator[tuple[str, dict[str, list[Figure]]]]:
    """For each watched figure, the reference's values on each bench, in order."""
    references = [record for record in records if record.role == "reference"]
    if not references:
        return
    reference = identity(references[-1].config)
    # The worst frame is one hiccup away from any value, so the mean is watched where it is known.
    has_mean = any("inference" in record.result.figures for record in references)
    for name in ("inference" if has_mean else "latency", "average_power"):
        by_bench: dict[str, list[Figure]] = {}
        for record in records:
            figure = record.result.figures.get(name)
            wanted = record.role in ("search", "reference") and identity(record.config) == reference
            if wanted and figure and figure.value > 0:
                by_bench.setdefault(record.bench, []).append(figure)
        yield name.replace("_", " "), by_bench


def drift(records: Sequence[Record]) -> list[Notice]:
    found = []
    for name, by_bench in _readings(records):
        for bench, figures in by_bench.items():
            values = [figure.value for figure in figures]
            change = values[-1] / values[0] - 1
            # Scatter shows as steps back; a drift is a change that stands out from them.
            back = np.diff(values) * -np.sign(change) / values[0]
            # A meter's gain error is in each interval of power, but cancels between readings.
            ends = (figures[0], figures[-1]) if name == "inference" else ()
            scatter = sum(figure.high - figure.value for figure in ends) / values[0]
            if abs(change) > max(_NOTABLE, scatter, 2 * back.max(initial=0.0)):
                place = f" on {bench}" if len(by_bench) > 1 else ""
                text = (
                    f"Drift: the reference's {name} moved by {change:+.1%}{place} during the run. "
                    "Let the board reach a steady temperature, and run again."
                )
                found.append(Notice("drift", text))
    return found


def bench_offsets(records: Sequence[Record]) -> list[Notice]:
    found = []
    for name, by_bench in _readings(records):
        levels = {
            bench: float(np.median([figure.value for figure in figures]))
            for bench, figures in by_bench.items()
        }
        if len(levels) > 1:
            low, high = min(levels, key=levels.__getitem__), max(levels, key=levels.__getitem__)
            if (offset := levels[high] / levels[low] - 1) > _NOTABLE / 2:
                text = (
                    f"Offset between benches: the reference's {name} is {offset:.1%} higher "
                    f"on {high} than on {low}."
                )
                found.append(Notice("bench_offset", text))
    return found
