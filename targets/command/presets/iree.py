"""`iree-benchmark-module`, which prints Google Benchmark's table or its JSON."""

import re
from collections.abc import Iterator, Sequence

from power.errors import MeasurementError
from power.quantities import split
from targets.command.printed import Printed
from targets.command.printed_json import documents
from targets.trial.pattern import NUMBER
from targets.trial.report import Report, Timing, drift_of

_ROW = re.compile(rf"(BM_\S*)/real_time +({NUMBER} [num]?s) +{NUMBER} [num]?s +(\d{{1,12}})\b")


def _repetitions(lines: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    """Each one's name, wall time of an iteration, and iterations; not the means over them."""
    yield from ((found[1], found[2], found[3]) for line in lines if (found := _ROW.match(line)))
    for document in documents("\n".join(lines)):
        rows = document.get("benchmarks") if isinstance(document, dict) else None
        for row in rows if isinstance(rows, list) else ():
            if isinstance(row, dict) and row.get("run_type") == "iteration":
                if row.get("error_occurred"):
                    raise MeasurementError(f"the benchmark failed: {row.get('error_message')}")
                time = f"{row.get('real_time')} {row.get('time_unit')}"
                yield str(row.get("name")), time, str(row.get("iterations"))


def read(lines: Sequence[str], warmup: int) -> Printed:
    names, seconds, counts = set(), [], []
    for name, time, iterations in _repetitions(lines):
        found = split(time)
        if not (found and found[0] > 0 and re.fullmatch(r"[1-9][0-9]{0,11}", iterations)):
            raise MeasurementError(f'"{time[:40]}" is not a possible time of {name[:60]}')
        names.add(name.partition("/")[0])
        seconds.append(found[0])
        counts.append(int(iterations))
    if len(names) != 1:
        problem = f"timed {len(names)} functions; choose one with --function"
        raise MeasurementError(f"iree-benchmark-module {problem if names else 'printed no time'}")
    spent = [time * count for time, count in zip(seconds, counts, strict=True)]
    first = min(warmup, len(seconds) - 1)
    kept, frames = seconds[first:], sum(counts[first:])
    # Only with one iteration in each repetition is the worst inference known.
    worst = max(kept) if frames == len(kept) else None
    doubt = 0.0 if worst else (max(kept) - min(kept)) / 2
    timing = Timing(sum(spent[first:]) / frames, worst, frames, doubt, max(kept))
    cold = max(seconds[:first], default=0.0)
    return Printed(Report({"inference": timing}, notices=drift_of(kept), cold=cold), sum(spent))
