"""A saved log of labelled lines, such as the text of Arduino's serial monitor or of tegrastats."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from power.captures.archive import read_small
from power.captures.hints import Candidate, Hints
from power.captures.rails import UNTIMED, rail_named
from power.delimited import text_of
from power.errors import InputError
from power.lines.channels import Sketch, signal_of
from power.lines.records import OVER_RANGE, SIGNALS, Record, Wiring, labelled_line
from power.timeline import evenly, timed
from power.trace import Trace

_STAMP = re.compile(r"\[?(?:[\d./-]{8,10}[ T])?(\d\d?):(\d\d):(\d\d(?:[.,]\d+)?)\S*(?: ->|\s|$)")
_LABELLED = re.compile(
    r"[^\W\d][^,;]{0,8}(?<!\d\d)[:=]\s*[-+]?\d|\bRAM \d|(?i:current|power) +[-+]?\d"
)
_DAY = 86_400.0


def _parsed(line: str, wiring: Wiring) -> Record:
    """Read a line, which the program that saved it may have begun with the time of day."""
    if not (stamp := _STAMP.match(line)):
        return labelled_line(line, wiring)
    record = labelled_line(line[stamp.end() :].strip(), wiring)
    record.stamp = 3600 * int(stamp[1]) + 60 * int(stamp[2]) + float(stamp[3].replace(",", "."))
    return record


def recognizes(candidate: Candidate) -> bool:
    lines = [line.strip()[:1000] for line in text_of(candidate.head).split("\n")[:300]]
    records = (_parsed(line, Wiring("marker", None)) for line in lines if _LABELLED.search(line))
    labels = Counter(c for record in records for c, value in record.values.items() if value.unit)
    counts = [count for column, count in labels.items() if column.role in (*SIGNALS, "shunt")]
    return not candidate.members and max(counts, default=0) >= max(3, len(lines) / 30)


def read(path: Path, hints: Hints) -> Iterator[Trace]:
    lines = [line.strip()[:1000] for line in text_of(read_small(path)).split("\n")]
    if over := next(filter(OVER_RANGE.search, lines), None):
        raise InputError(f'"{over[:60]}" means over range; measure again')
    if hints.units or hints.decimal:
        raise InputError("its lines have their own units; leave --unit and --decimal out")
    wiring = Wiring(hints.marker or "marker", hints.shunt)
    sketch = Sketch(wiring, channels=1 if hints.rail == "none" else None, is_saved=True)
    channels = {one.name: one.readings for one in sketch.read([_parsed(n, wiring) for n in lines])}
    # Most likely the largest is the whole board's.
    names = sorted(channels, key=lambda name: -np.nansum(signal_of(channels[name])))
    readings = channels[rail_named(names, hints.rail, may_be_one=sketch.cycle.size > 1)]
    if hints.marker and "marker" not in readings:
        raise InputError(f"--marker: no line has the label {hints.marker}")
    times, stamps = readings.pop("time", None), readings.pop("stamp")
    if hints.rate or (times is None and np.isnan(stamps).all()):
        for block in evenly([readings], hints.rate or 1.0):
            yield block if hints.rate else replace(block, clock="none").warned(UNTIMED)
        return
    known = ~np.isnan(stamps if times is None else times)
    placed = np.unwrap(stamps[known], period=_DAY) if times is None else times[known]
    readings = {role: values[known] for role, values in readings.items()} | {"time": placed}
    for block in timed([readings], hints.gaps):
        yield replace(block, clock="host") if times is None else block
