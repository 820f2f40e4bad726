"""What a device profile can say of a corner: leakage against temperature, and nothing else."""

import math
import re
from dataclasses import replace

import numpy as np

from targets.corners import SUPPLY, TEMPERATURE, celsius, volts
from targets.device import Device, Rated
from targets.knobs import Config, show_config

_ROOM = 25.0
"""A profile's figures are for this temperature, unless its leakage is 1 at another."""


def beyond_profile(device: Device, corner: Config, first: Config) -> str | None:
    """Say why the profile does not cover a corner. It may stand in for the supply of `first`."""
    named = [float(text) for text in re.findall(r"(\d+\.?\d*) ?V\b", device.rail)[:1]]
    known = (TEMPERATURE, SUPPLY) if volts(corner.get(SUPPLY, "")) in named else (TEMPERATURE,)
    if other := {n for n, v in corner.items() if n not in known and v != first.get(n)}:
        return f"the profile of {device.name} does not say how power changes with {min(other)}"
    if TEMPERATURE in corner and _leakage(device, corner) is None:
        where = show_config({TEMPERATURE: corner[TEMPERATURE]})
        return f"the profile of {device.name} has no power.leakage that reaches {where}"
    return None


def device_at(device: Device, corner: Config) -> Device:
    """Multiply all that leaks: static power, idle domains, and each sleep mode's power."""
    factor = _leakage(device, corner) if TEMPERATURE in corner else None
    if factor is None or factor == Rated(1.0):
        return device

    def scaled(figure: Rated) -> Rated:
        basis = "assumed" if factor.basis == "assumed" else figure.basis
        return Rated(figure.value * factor.value, basis, math.hypot(figure.spread, factor.spread))

    power = {name: scaled(getattr(device.power, name)) for name in ("static", "unused_domains")}
    sleep = {n: m.model_copy(update={"power": scaled(m.power)}) for n, m in device.sleep.items()}
    return device.model_copy(
        update={"power": device.power.model_copy(update=power), "sleep": sleep}
    )


def _leakage(device: Device, corner: Config) -> Rated | None:
    """Leakage grows exponentially, so its logarithm is interpolated. It is never extrapolated."""
    stated = {celsius(text) or 0.0: factor for text, factor in device.power.leakage.items()}
    has_own = any(factor.value == 1 for factor in stated.values())
    points = stated if has_own else {_ROOM: Rated(1.0), **stated}
    wanted = celsius(corner[TEMPERATURE]) or 0.0
    if wanted in points:
        return points[wanted]
    if not min(points) < wanted < max(points):
        return None
    known = sorted(points)
    value = np.exp(np.interp(wanted, known, np.log([points[t].value for t in known])))
    above = int(np.searchsorted(known, wanted))
    roughest = max((points[t] for t in known[above - 1 : above + 1]), key=lambda f: f.spread)
    return replace(roughest, value=float(value))
