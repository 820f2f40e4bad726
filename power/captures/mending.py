"""Readings that do not mean what they say: a current that is held, and a sensor stuck at zero."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from power.notice import Notice
from power.timeline import Readings
from power.trace import Floats, Trace

_SHORTEST_DROPOUT = 3
_DISAGREEMENT = 0.02
BY_ENERGY = Notice(
    "energy_column", "the power is taken from the energy column, which follows the load best"
)
ZEROS = Notice(
    "zero_readings",
    "runs of exact zeros are taken for lost samples; if the current really is too low for the "
    "meter, give --zeros real",
)


def _resolution(energy: Floats, unit: float) -> float:
    """Return the last decimal place in which the energy is written."""
    for places in range(10):
        written = energy / unit * 10**places
        if np.allclose(written, written.round(), rtol=0, atol=1e-3):
            break
    return float(unit / 10**places)


def prefers_energy(piece: Readings, unit: float) -> bool:
    """Tell whether a running total of energy shows changes that a held current does not."""
    known = ~np.isnan(piece["energy"])
    energy, steps = piece["energy"][known], np.diff(piece["time"][known])
    gains = np.diff(energy)
    if not gains.any() or np.mean(gains < 0) > 0.05:
        return False
    if not piece.keys() & {"current", "power"}:
        return True
    signal = piece.get("current", piece.get("power", energy))[known]
    if np.count_nonzero(gains) <= 2 * np.count_nonzero(np.diff(signal)):
        return False
    # The voltage may be unknown, so only the shapes are compared. A reading may be of the step
    # before its stamp or of the one after it.
    misses = []
    for held in (signal[:-1] * steps, signal[1:] * steps):
        expected = np.nan_to_num(held) * gains.sum() / (np.nansum(held) or np.inf)
        misses.append(np.maximum(np.abs(gains - expected) - _resolution(energy, unit), 0).sum())
    return bool(min(misses) > _DISAGREEMENT * gains.sum())


def by_energy(pieces: Iterable[Readings]) -> Iterator[Readings]:
    """Give each row the power up to the next. Where the total restarts, the sample is lost."""
    last: Readings = {}
    for piece in pieces:
        rows = {name: np.append(last.get(name, ()), values) for name, values in piece.items()}
        firsts = np.diff(rows["time"], prepend=-np.inf) != 0
        rows = {name: values[firsts] for name, values in rows.items() if name != "current"}
        last = {name: values[-1:] for name, values in rows.items()}
        power = np.diff(rows["energy"]) / np.diff(rows["time"])
        ready = {name: values[:-1] for name, values in rows.items()}
        yield ready | {"power": np.where(power >= 0, power, np.nan)}


def peek(pieces: Iterator[Readings]) -> tuple[Readings, Iterator[Readings]]:
    """Return the first piece, and all of them."""
    first = next(pieces)
    return first, chain([first], pieces)


def without_zeros(blocks: Iterable[Trace]) -> Iterator[Trace]:
    """Turn runs of exact zeros into lost samples, unless idle noise shows zero to be a reading."""
    is_reading = was_lost = False
    for block in blocks:
        signal = block.signal
        changes = np.flatnonzero(np.diff(signal == 0, prepend=False, append=False))
        starts, ends = changes[::2], changes[1::2]
        long = ends - starts >= _SHORTEST_DROPOUT
        if len(starts):
            long[0] |= was_lost and starts[0] == 0
            before = np.abs(signal[starts[~long] - 1])
            is_reading |= np.sum(before < 0.05 * np.fmax.reduce(signal)) >= 3
        was_lost = bool(len(starts) and long[-1] and ends[-1] == len(signal))
        # A total that stands still for some steps only shows its resolution.
        if is_reading or not long.any() or BY_ENERGY in block.warnings:
            yield block
            continue
        lost = signal == 0
        lost[lost] = long.repeat(ends - starts)
        current, power = (
            None if values is None else np.where(lost, np.nan, values)
            for values in (block.current, block.power)
        )
        yield replace(block, current=current, power=power).warned(ZEROS)
