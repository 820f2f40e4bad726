"""A log with a column for each rail: each of them and their sum, over the same frames."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from power.analysis import Analysis
from power.errors import InputError
from power.trace import Trace


def total_of(rails: Mapping[str, Trace]) -> Trace:
    """Add up the rails' power. A sample that one of them lost is lost to the sum."""
    first = next(iter(rails.values()))
    for name, trace in rails.items():
        if trace.power is None:
            raise InputError(f'--rail {name}: is a current; end it in its supply, like " at 1.8V"')
        if np.nanmean(trace.power) <= 0:
            raise InputError(f"--rail {name}: draws nothing, or less; check its shunt's polarity")
        if not np.array_equal(trace.time, first.time):
            raise InputError(f"--rail {name}: has samples at other times; analyse it alone")
    notices = dict.fromkeys(notice for trace in rails.values() for notice in trace.notices)
    power = np.sum([trace.signal for trace in rails.values()], axis=0)
    return replace(first, current=None, power=power, notices=tuple(notices))


def over_frames_of(total: Analysis, rail: Trace, analyze: Callable[..., Analysis]) -> Analysis:
    """Analyse a rail with the frames that were found in the sum, which it may not show itself."""
    if not len(total.frames):
        return analyze(replace(rail, marker=None), warm_up=len(rail))
    middles = (rail.time[:-1] + rail.time[1:]) / 2
    begun, ended = (
        np.searchsorted(edges, middles) for edges in (total.frames.starts, total.frames.ends)
    )
    return analyze(replace(rail, marker=begun > ended), warm_up=0)
