"""Trials that differ in one knob only, which show what that knob does."""

import math
import re

import numpy as np

from dse.results.run import Run
from dse.space import Space
from targets.knobs import Batch, Floats, Ints, Knob, Value, knob_kind

_ALL_UP_TO = 50_000
_SHAPE = re.compile(r"\d{1,6}(?:\s?[x×]\s?\d{1,6}){1,3}", re.IGNORECASE)
_NPU = re.compile(r"(?<!i)npu|neutron|ethos|teflon|edgetpu|vx_delegate")
_CPU = re.compile(r"cpu.*|none|no|off|false|0|default|reference|portable|cmsis_nn|xnnpack|")


def varied_knobs(batch: Batch) -> list[Knob]:
    """List the knobs that have several values. A table's row number is not a setting."""
    return [knob for knob in batch.knobs if len(knob.values) > 1 and knob.name != "row"]


def distances(batch: Batch, row: int) -> Ints:
    """Count in how many knobs each configuration differs from this one."""
    count = np.zeros(len(batch), dtype=np.int16)
    for codes in batch.codes.T:
        count += codes != codes[row]
    return count


def compared_rows(run: Run) -> Ints:
    """Return the trials that gave figures; of a huge run, those within two changes of the best."""
    results, best = run.results, run.verdict.best
    rows = np.flatnonzero(results.ok)
    if len(rows) > _ALL_UP_TO and best is not None:
        apart = distances(results.batch, best)[rows]
        reach = 2 if np.count_nonzero(apart <= 2) <= _ALL_UP_TO else 1
        return rows[apart <= reach]
    return rows


def families(batch: Batch, column: int) -> Ints:
    """Give each row a number, which is equal for rows that differ in no knob but this one."""
    codes = batch.codes.copy()
    codes[:, column] = 0
    return Space(batch.knobs).keys(codes)


def pairs(family: Ints, first: Ints, second: Ints) -> tuple[Ints, Ints]:
    """Pair the rows of two sets that are of one family."""
    _, one, other = np.intersect1d(family[first], family[second], return_indices=True)
    return first[one], second[other]


def sizes(knob: Knob) -> Floats | None:
    """Say how large each value is, for a knob of numbers or of shapes such as 224x224."""
    if knob.is_numeric:
        return np.array(knob.values, dtype=float)
    if all(_SHAPE.fullmatch(str(value)) for value in knob.values):
        sides = (re.findall(r"\d+", str(value)) for value in knob.values)
        return np.array([math.prod(map(int, found)) for found in sides], dtype=float)
    return None


def on_cpu(value: Value) -> bool:
    return bool(_CPU.fullmatch(str(value).lower()))


def npu_codes(knob: Knob) -> list[int]:
    """Return the indexes of those values of a knob that send work to an NPU or another delegate."""
    name = knob.name.lower()
    numbers = knob.is_numeric and not set(knob.values) <= {0, 1}
    if knob_kind(name).role in ("layout", "memory", "clock") or numbers:
        return []
    switch = "delegate" in name or bool(_NPU.search(name) and any(map(on_cpu, knob.values)))
    return [
        code
        for code, value in enumerate(knob.values)
        if not on_cpu(value) and (switch or _NPU.search(str(value).lower()))
    ]
