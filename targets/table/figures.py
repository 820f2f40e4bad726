"""Arithmetic on a table's figures: those that follow from others, and repeats made one."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from targets.knobs import Floats, Ints
from targets.result import PROVENANCES, Column

_WORST_OF_ALL = ("latency", "peak_power", "ram", "flash")


def _combined(value: Floats, low: Floats, high: Floats, *sources: Column) -> Column:
    return Column(value, low, high, np.maximum.reduce([source.provenance for source in sources]))


def _product(a: Column, b: Column) -> Column:
    return _combined(a.value * b.value, a.low * b.low, a.high * b.high, a, b)


def _quotient(a: Column, b: Column) -> Column:
    return _combined(a.value / b.value, a.low / b.high, a.high / np.maximum(b.low, 1e-15), a, b)


def _sum(a: Column, b: Column) -> Column:
    return _combined(a.value + b.value, a.low + b.low, a.high + b.high, a, b)


def _average(columns: Mapping[str, Column], period: float) -> Column:
    time, active, asleep = (columns[name] for name in ("latency", "active_power", "sleep_power"))
    duties = (np.minimum(t / period, 1.0) for t in (time.value, time.low, time.high))
    awake, rest = (active.value, active.low, active.high), (asleep.value, asleep.low, asleep.high)
    value, low, high = (
        duty * a + (1 - duty) * s for duty, a, s in zip(duties, awake, rest, strict=True)
    )
    # The cost of waking is not in the table, so this is no measurement.
    return replace(Column.of(value, "estimated"), low=low, high=high)


def derive(columns: dict[str, Column], period: float | None) -> Iterator[str]:
    """Adds what follows from the other figures, where it is not stated, and says how."""

    def fill(name: str, column: Column, how: str) -> Iterator[str]:
        stated = columns.get(name)
        if stated is None or (np.isnan(stated.value) & ~np.isnan(column.value)).any():
            columns[name] = stated.patched(np.isnan(stated.value), column) if stated else column
            yield f"{name} = {how}{', where it is blank' if stated else ''}"

    if "inference" in columns and "latency" not in columns:
        if "wake" in columns:
            yield from fill(
                "latency", _sum(columns["inference"], columns["wake"]), "inference + wake"
            )
        else:
            yield from fill("latency", columns["inference"], "inference")
    time = "inference" if "inference" in columns else "latency"
    if time == "latency" and {"latency", "wake"} <= columns.keys():
        wake = columns["wake"]
        less = Column(-wake.value, -wake.high, -wake.low, wake.provenance)
        yield from fill(time := "inference", _sum(columns["latency"], less), "latency - wake")
    if {time, "active_power"} <= columns.keys():
        energy = _product(columns["active_power"], columns[time])
        yield from fill("energy", energy, f"active_power x {time}")
    if {time, "energy"} <= columns.keys():
        power = _quotient(columns["energy"], columns[time])
        yield from fill("active_power", power, f"energy / {time}")
    if period and {"latency", "active_power", "sleep_power"} <= columns.keys():
        how = "active_power during the latency, sleep_power for the rest of the period (estimated)"
        yield from fill("average_power", _average(columns, period), how)


def pooled(name: str, column: Column, groups: Ints, count: int) -> Column:
    """One row for each group of repeats. Blanks take no part."""
    known = ~np.isnan(column.value)
    groups, value = groups[known], column.value[known]
    low, high = column.low[known], column.high[known]
    repeats = np.bincount(groups, minlength=count)

    def extreme(pick: np.ufunc, numbers: Floats) -> Floats:
        found = np.full(count, np.nan)
        pick.at(found, groups, numbers)
        return found

    def mean(numbers: Floats) -> Floats:
        return np.asarray(np.bincount(groups, numbers, count) / np.where(repeats, repeats, np.nan))

    rank = np.full(count, PROVENANCES.index("imported"), dtype=np.uint8)
    np.maximum.at(rank, groups, column.provenance[known])
    if name in _WORST_OF_ALL:
        return Column(extreme(np.fmax, value), extreme(np.fmin, low), extreme(np.fmax, high), rank)
    from scipy.special import stdtrit

    centre, freedom = mean(value), np.maximum(repeats - 1, 1)
    error = np.sqrt(mean((value - centre[groups]) ** 2) / freedom)
    scatter = stdtrit(np.arange(1, freedom.max() + 1), 0.975)[freedom - 1] * error
    floor = np.where(extreme(np.fmin, low) >= 0, 0.0, -np.inf)
    return Column(centre, np.maximum(mean(low) - scatter, floor), mean(high) + scatter, rank)
