"""Keeps each of the user's metrics in one unit: the first in which it was printed."""

from collections.abc import Iterable
from dataclasses import replace

from power.notice import Notice
from power.quantities import find_unit
from targets.figures import converted
from targets.result import Result
from targets.trial.report import Report


def in_own_units(result: Result, reports: Iterable[Report], units: dict[str, str]) -> Result:
    """Convert a result's metrics from SI, and add to `units` those that are new.

    A metric whose readings cannot all be converted is left out, and blocks a pass.
    """
    figures, notices = dict(result.figures), list(result.notices)
    for name, symbol in sorted({pair for report in reports for pair in report.units}):
        own = units.setdefault(name, symbol)
        if converted(1.0, symbol, own) is None and name in figures:
            del figures[name]
            text = (
                f"{name} was printed in {own or 'no unit'} and in {symbol or 'no unit'}; print it "
                f"in one, or name that in the pattern, like {{{name}:{symbol or own}}}"
            )
            notices.append(Notice("unread_lines", text))
    known = {name: unit for name in figures if (unit := find_unit(units.get(name, "")))}
    for name, unit in known.items():
        one = figures[name]
        value, low, high = (float(f"{x / unit.scale:.12g}") for x in (one.value, one.low, one.high))
        figures[name] = replace(one, value=value, low=low, high=high)
    symbols = {name: units[name] for name in known}
    return replace(result, figures=figures, notices=tuple(notices), units=symbols)
