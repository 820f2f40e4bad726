"""Readings that do not mean what they say: a current that is held, and a sensor stuck at zero."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from power.frames import alike
from power.notice import Notice
from power.timeline import Readings, arrays_of
from power.trace import Floats, Trace

_CONTRADICTION = 4
_LONG_RUN = 100
_FLICKER = 0.05
_FEWEST_SAMPLES = 20
_DISAGREEMENT = 0.02
_HELD = ("current", "power")
BY_ENERGY = Notice(
    "energy_column",
    "the load is taken from the energy or charge column, which follows the load best",
)
_IDLE = Notice(
    "zero_idle",
    "the meter reads exactly zero between bursts, so the idle current is below what it resolves, "
    "and is not counted; if those are lost samples, give --zeros lost",
)
_ZEROS = Notice(
    "zero_readings",
    "exact zeros are taken for lost samples; if the current really is too low for the "
    "meter, give --zeros real",
)


def _resolution(energy: Floats, unit: float) -> float:
    """Return the last decimal place in which the energy is written."""
    for places in range(13):
        written = energy / unit * 10**places
        if np.ptp(written) >= 0.5 and np.allclose(written, written.round(), rtol=0, atol=1e-3):
            break
    return float(unit / 10**places)


def prefers_energy(piece: Readings, unit: float) -> bool:
    """Tell whether a running total of energy shows changes that a held current does not."""
    known = ~np.isnan(piece["energy"])
    energy, steps = piece["energy"][known], np.diff(piece["time"][known])
    gains = np.diff(energy)
    # A total falls only where it restarts.
    if np.sum(gains > 0) <= 10 * np.sum(gains < 0):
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


def contradicts_energy(piece: Readings, flow: str) -> bool:
    """Tell whether the total and its flow are too far apart for both units to be right."""
    power = arrays_of(piece).get(flow, np.zeros(len(piece["time"])))[:-1]
    gains = np.diff(piece["energy"])
    both = (power > 0) & (gains >= 0)
    stated, counted = np.sum((power * np.diff(piece["time"]))[both]), gains[both].sum()
    return bool(max(stated, counted) > _CONTRADICTION * min(stated, counted))


def rows_a_sample(piece: Readings) -> int:
    """Return how many rows to join, so that a total that grows in pulses shows the load.

    EnergyTrace counts the pulses of its converter, and a row may have one or none.
    """
    count = 1
    while len(energy := piece["energy"][::count]) > _FEWEST_SAMPLES:
        steps = np.diff(piece["time"][::count])
        power = np.diff(energy)[steps > 0] / steps[steps > 0]
        power = power[power >= 0]
        if len(power) < 2 or np.quantile(np.abs(np.diff(power)), 0.75) <= _FLICKER * power.max():
            break
        count *= 2
    return count


def by_energy(pieces: Iterable[Readings], count: int, flow: str) -> Iterator[Readings]:
    """Give the flow over each `count` rows. Where the total restarts, the sample is lost."""
    rest: Readings = {}
    for piece in pieces:
        rows = {name: np.append(rest.get(name, ()), values) for name, values in piece.items()}
        firsts = np.flatnonzero(np.diff(rows["time"], prepend=-np.inf))[::count]
        rest = {name: values[firsts.max(initial=0) :] for name, values in rows.items()}
        rows = {name: values[firsts] for name, values in rows.items() if name not in _HELD}
        power = np.diff(rows["energy"]) / np.diff(rows["time"])
        ready = {name: values[:-1] for name, values in rows.items()}
        yield ready | {flow: np.where(power >= 0, power, np.nan)}


def peek(pieces: Iterator[Readings]) -> tuple[Readings, Iterator[Readings]]:
    """Return the first piece, and all of them."""
    first = next(pieces)
    return first, chain([first], pieces)


def _touches_zero(signal: Floats, before: Floats) -> bool:
    """Tell whether noise carries the readings to zero, given the last one before each zero."""
    steps = np.abs(np.diff(signal))
    if not (steps > 0).any():
        return False
    near = min(4 * np.median(steps[steps > 0]), 0.05 * np.fmax.reduce(np.abs(signal)))
    return bool(np.sum(np.abs(before) <= near) >= 3 or (signal < 0).any() & (signal > 0).any())


def _are_pauses(signal: Floats, lengths: Floats) -> bool:
    """Tell whether runs of zeros are the idle level: they recur alike, and no other shows."""
    readings = signal[signal > 0]
    if len(lengths) < 2 or not len(readings) or not alike(lengths, 0.5):
        return False
    low, high = np.quantile(readings, [0.25, 0.9])
    return bool(low > high / 2 and lengths.sum() > 0.2 * len(readings))


def without_zeros(blocks: Iterable[Trace], always: bool) -> Iterator[Trace]:
    """Turn exact zeros into lost samples: `always`, or unless the waveform shows them to be real.

    Where it does, a run that is far longer than the others is still a sensor that has stopped.
    """
    longest_real = 0.0
    for block in blocks:
        signal = block.signal
        # A total that stands still for some steps only shows its resolution.
        if not (lost := signal == 0).any() or BY_ENERGY in block.notices:
            yield block
            continue
        changes = np.flatnonzero(np.diff(lost, prepend=False, append=False))
        starts, ends = changes[::2], changes[1::2]
        lengths, inner = ends - starts, (starts > 0) & (ends < len(signal))
        if not always and inner.any():
            is_noise = _touches_zero(signal, signal[starts[inner] - 1])
            if is_noise or _are_pauses(signal, lengths[inner].astype(float)):
                usual = np.quantile(lengths[inner], 0.9, method="lower")
                longest_real = max(longest_real, 10 * float(usual), _LONG_RUN)
                block = block if is_noise else block.warned(_IDLE)
        lost[lost] = (lengths > longest_real).repeat(lengths)
        if lost.any():
            current, power = (
                None if values is None else np.where(lost, np.nan, values)
                for values in (block.current, block.power)
            )
            block = replace(block, current=current, power=power).warned(_ZEROS)
        yield block
