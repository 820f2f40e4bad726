"""The values that a device or a table offers, which a study takes when it names none."""

import math
from collections.abc import Mapping

import numpy as np

from targets.device import Device
from targets.knobs import Batch, Knob, Mask, Value

_CLOCK_VALUES = 70


def clock_range(name: str, device: Device) -> tuple[float, float] | None:
    if name == "core_clock":
        return device.clock.lowest, device.clock.highest
    return (0.0, device.npu.clock.value) if device.npu and device.npu.clock else None


def step_tops(device: Device, low: float, high: float) -> list[float]:
    """The fastest clock of each voltage step in a range: where the least energy usually is."""
    return [step.up_to.value for step in device.clock.steps if low <= step.up_to.value <= high]


def device_knobs(device: Device) -> tuple[Knob, ...]:
    low, high = device.clock.lowest, device.clock.highest
    rough = max(high - low, 1.0) / _CLOCK_VALUES
    decade = 10 ** math.floor(math.log10(rough))
    step = next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= rough)
    grid = (float(step * n) for n in range(math.ceil(low / step), math.floor(high / step) + 1))
    values: dict[str, tuple[Value, ...]] = {
        "core_clock": tuple(sorted({*grid, *step_tops(device, low, high)}))
    }
    if device.npu and device.npu.clock:
        values["npu_clock"] = (device.npu.clock.value / 2, device.npu.clock.value)
    if device.cpu.cores > 1:
        values["cpu_cores"] = tuple(range(1, device.cpu.cores + 1))
    if device.npu and device.npu.overlap:
        values["overlap"] = ("off", "on")
    values["sleep"] = ("none", *device.sleep)
    if device.power.unused_domains.value:
        values["unused_domains"] = ("on", "off")
    return tuple(Knob(name, choices) for name, choices in values.items())


def within(batch: Batch, stated: Mapping[str, Knob]) -> Mask:
    """Find the rows that the study's [space] admits. A number need only lie between its ends."""
    kept = np.ones(len(batch), dtype=bool)
    for name, knob in stated.items():

        def admits(value: Value, knob: Knob = knob) -> bool:
            if knob.is_numeric and not isinstance(value, str):
                return float(knob.values[0]) <= value <= float(knob.values[-1])
            return value in knob.values

        kept &= batch.lookup(name, admits)
    return kept


def offered_beside(
    knobs: tuple[Knob, ...], of_device: Mapping[str, Knob], stated: Mapping[str, Knob]
) -> tuple[Knob, ...]:
    """Give a table's knobs the values that the study states, or else add the device's."""
    offered = []
    for knob in knobs:
        more = of_device.get(knob.name, knob).values
        both = Knob(knob.name, tuple(dict.fromkeys((*knob.values, *more))))
        offered.append(stated.get(knob.name) or both.in_order())
    return tuple(offered)
