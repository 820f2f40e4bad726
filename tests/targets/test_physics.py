"""One frame of a chip with round figures, worked by hand."""

import pytest

from targets.costs import Cost, Costs, Stage
from targets.device import parse_device
from targets.estimate.estimate import Estimate
from targets.knobs import Batch
from targets.workload import Workload

CHIP = parse_device(
    """
format = 1
name = "round"
title = "Round figures"
rail = "core"
cpu.core = "cortex-m33"
handover = { cycles = 0, cycles_per_byte = 0 }
backends.portable = { energy_per_cycle = "100 pJ", cycles_per_mac = 1, cycles_per_element = 1 }

[clock]
lowest = "1 MHz"
steps = [{ up_to = "100 MHz", voltage = "1 V" }, { up_to = "200 MHz", voltage = "2 V" }]

[power]
reference_voltage = "1 V"
voltage_exponent = 2
static = "2 mW"
idle_energy_per_cycle = "10 pJ"
unused_domains = "1 mW"

[sleep.deep]
power = "0.1 mW"
wake_time = "1 ms"
wake_energy = "3 uJ"
minimum_stay = "4 ms"
""",
    "round",
)


def frame(period=10e-3, memory_s=0.0, workload=None, **config):
    """A million cycles a second is 0.1 mW, so the model takes 2 ms and 24 uJ at 100 MHz."""
    config = {"core_clock": 100e6, "sleep": "none", "unused_domains": "off"} | config
    costs = Costs((Stage("net"),), (Cost("net", "portable", cycles=200e3, memory_s=memory_s),))
    estimate = Estimate(CHIP, costs, workload or Workload(period), Batch.of([config]).knobs)
    return {name: f.value * 1e3 for name, f in estimate.explain(config).figures.items()}


@pytest.mark.parametrize(
    ("settings", "latency_ms", "average_mw"),
    [
        ({}, 2, (24 + 3 * 8) / 10),
        ({"unused_domains": "on"}, 2, (26 + 4 * 8) / 10),
        ({"sleep": "deep"}, 3, (3 + 24 + 0.1 * 7) / 10),
        ({"sleep": "deep", "period": 5e-3}, 3, (3 + 24 + 3 * 2) / 5),  # too brief: stays awake
        ({"period": 1e-3}, 2, 12),  # overruns, so frames follow at once
        ({"core_clock": 200e6}, 1, 4 * (20 + 2 * 1 + 4 * 9) / 10),
        ({"core_clock": 50e6, "memory_s": 1e-3}, 5, (20 + 2 * 4 + 2.5 * 6) / 10),
        ({"workload": Workload(10e-3, 100e3, 0.5e-3)}, 3, (36 + 3 * 7) / 10 + 0.5),
    ],
)
def test_a_frame(settings, latency_ms, average_mw):
    figures = frame(**settings)
    assert (figures["latency"], figures["average_power"]) == pytest.approx((latency_ms, average_mw))


def test_the_voltage_steps_up_just_past_a_steps_top():
    assert frame(core_clock=100.001e6)["active_power"] == pytest.approx(4 * 12, rel=1e-4)


def test_the_parts_add_up_to_the_frame():
    figures = frame(sleep="deep", workload=Workload(10e-3, 100e3, 0.5e-3))
    assert sum(v for name, v in figures.items() if name.startswith("time.")) == pytest.approx(10)
    energy = sum(v for name, v in figures.items() if name.startswith("energy."))
    assert energy == pytest.approx(figures["average_power"] * 10e-3)
