"""Stand-ins for what a study does not say: a typical chip, and a typical model on it."""

import numpy as np

from targets.costs import Cost, Costs, Stage
from targets.device import Device, parse_device
from targets.knobs import BACKENDS, Knob, stage_of

_STEPS = 12
_TYPICAL = """
format = 1
name = "a typical chip"
title = "Stands in where the study names no device"
rail = "unknown"
cpu.core = "unknown"
handover = { cycles = 0, cycles_per_byte = 0 }
sleep.sleep = { power = "0.1 mW", energy_per_cycle = "15 pJ", static_share = 1, wake_time = "2 us", wake_energy = "10 nJ" }
sleep.deep_sleep = { power = "0.2 mW", static_share = 0.05, wake_time = "200 us", wake_energy = "1 uJ" }

[power]
reference_voltage = "1 V"
voltage_exponent = 2
static = "3 mW"
idle_energy_per_cycle = "40 pJ"
unused_domains = "1 mW"

[backends]
npu = { energy_per_cycle = "120 pJ", cycles_per_mac = 0.05, cycles_per_element = 1 }
dsp = { energy_per_cycle = "100 pJ", cycles_per_mac = 0.4, cycles_per_element = 1 }
cmsis_nn = { energy_per_cycle = "70 pJ", cycles_per_mac = 2, cycles_per_element = 1 }
xnnpack = { energy_per_cycle = "70 pJ", cycles_per_mac = 2, cycles_per_element = 1 }
portable = { energy_per_cycle = "70 pJ", cycles_per_mac = 20, cycles_per_element = 1 }
"""  # noqa: E501 - TOML's inline tables take one line


def typical_device(clock: Knob) -> Device:
    """Many small voltage steps over the knob's range, so that the trials can find the real ones."""
    values = np.array(clock.values, dtype=float)
    tops = np.unique(np.quantile(values, np.linspace(0, 1, _STEPS), method="nearest"))
    steps = ", ".join(
        f'{{ up_to = "{top:.0f} Hz", voltage = "{(top / tops[-1]) ** 0.2:.4f} V" }}' for top in tops
    )
    clocks = f'[clock]\nlowest = "{tops[0]:.0f} Hz"\nsteps = [{steps}]'
    return parse_device(_TYPICAL + clocks, "a typical chip")


def typical_costs(device: Device, knobs: tuple[Knob, ...], cycles: float) -> Costs:
    """Equal stages that take `cycles` in all on the fastest backend.

    A user lists a slow backend for a stage that may suit it, so the profile's ratios are tempered.
    """
    fastest = next(name for name in BACKENDS if name in device.backends)
    staged = {stage: knob for knob in knobs if (stage := stage_of(knob.name))}
    if not staged:
        return Costs((Stage("model"),), (Cost("model", fastest, cycles=cycles),))
    pieces = []
    for stage, knob in staged.items():
        backends = [str(v) if v in device.backends else device.cpu_backend for v in knob.values]
        rates = np.array([device.backends[name].cycles_per_mac.value or 1.0 for name in backends])
        ratios = (rates / rates.min()) ** 0.3
        share = cycles / len(staged) * (0.2 if stage == "io" else 1)
        for value, backend, ratio in zip(knob.values, backends, ratios, strict=True):
            pieces.append(Cost(stage, backend, {knob.name: value}, share * float(ratio)))
    return Costs(tuple(map(Stage, staged)), tuple(pieces))
