"""Arithmetic on a table's figures: those that follow from others, and repeats made one."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from targets.knobs import Floats
from targets.result import Column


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
