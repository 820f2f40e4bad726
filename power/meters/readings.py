"""Readings that an instrument printed as text, on a line with no checksum."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from power.errors import InputError
from power.quantities import NUMBER
from power.timeline import Readings, timed
from power.trace import Floats, Trace, join

READING = rf"(?![-+]?\.){NUMBER}"
"""A number that starts with its point has lost a digit on the line."""
_READING = re.compile(READING)


def numbers(texts: Sequence[str]) -> Floats:
    """Give NaN for a text that is unreadable, or has other decimals than nearly all the rest."""
    values = np.array([float(text) if _READING.fullmatch(text) else np.nan for text in texts])
    tails = [len(text.partition(".")[2]) for text in texts]
    usual, count = Counter(tails).most_common(1)[0] if tails else (0, 0)
    if len(texts) - count <= 1 + len(texts) // 50 < count / 4:
        values[np.array(tails) != usual] = np.nan
    return values


def timed_trace(readings: Readings) -> Trace | None:
    """Place readings by their stamps. Return None if the clock restarted or stopped.

    A reading without a sound stamp counts as lost.
    """
    stamps = readings["time"]
    known = np.flatnonzero(~np.isnan(stamps))
    # A stamp that has lost a digit lies outside its neighbours, and cannot be used.
    rising = np.diff(stamps[known], prepend=-np.inf, append=np.inf) >= 0
    known = known[rising[:-1] & rising[1:]]
    if len(known) < 2:
        return None
    places = np.arange(known[0], known[-1] + 1)
    is_placed = np.isin(places, known)
    placed = {name: np.where(is_placed, row[places], np.nan) for name, row in readings.items()}
    placed["time"] = np.interp(places, known, stamps[known])
    try:
        trace = join(list(timed([placed])))
    except InputError:
        return None
    return replace(trace, unplaced_loss=len(stamps) - len(places))
