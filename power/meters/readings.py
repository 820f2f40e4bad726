"""Readings that an instrument printed as text, on a line with no checksum."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from power.errors import InputError
from power.timeline import Readings, timed
from power.trace import Floats, Trace, join

NUMBER = r"[-+]?\d+(?:\.\d*)?(?:[eE][-+]?\d{1,3})?"
_NUMBER = re.compile(NUMBER, re.ASCII)


def numbers(texts: Sequence[str]) -> Floats:
    """Give NaN for a text that is unreadable, or has other decimals than nearly all the rest."""
    values = np.array([float(text) if _NUMBER.fullmatch(text) else np.nan for text in texts])
    tails = [len(text.partition(".")[2]) for text in texts]
    for usual, count in Counter(tails).most_common(1):
        if len(texts) - count <= 1 + len(texts) // 50 < count / 4:
            values[np.array(tails) != usual] = np.nan
    return values


def timed_trace(readings: Readings) -> Trace | None:
    """Place readings by their stamps. Return None if the clock restarted or stopped."""
    stamps = readings["time"][known := ~np.isnan(readings["time"])]
    # A stamp that has lost a digit lies outside its neighbours, and is left out.
    rising = np.diff(stamps, prepend=-np.inf, append=np.inf) >= 0
    known[known] = rising[:-1] & rising[1:]
    try:
        return join(list(timed([{name: row[known] for name, row in readings.items()}])))
    except (InputError, IndexError):
        return None
