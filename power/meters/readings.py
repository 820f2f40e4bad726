"""Places in time the readings that an instrument printed, on a line with no checksum."""

from dataclasses import replace

import numpy as np

from power.errors import InputError
from power.timeline import Readings, timed
from power.trace import Trace, join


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
