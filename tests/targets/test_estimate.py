"""Timelines of a Linux-class chip with round figures, worked by hand. A cycle takes 1 us."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from targets.costs import Cost, Costs, Stage
from targets.device import parse_device
from targets.estimate.estimate import Estimate
from targets.knobs import Knob
from targets.models import ModelSettings, load_model
from targets.workload import Workload

PROFILE = """
format = 1
name = "round"
title = "Round figures"
rail = "all"
cpu = { core = "cortex-a55", cores = 4, parallel_share = { published = 0.8 } }
npu = { kind = "neutron", overlap = true, memory_limit = { published = "1000 B" } }
clock = { lowest = "1 MHz", steps = [{ up_to = "1 MHz", voltage = "1 V" }] }
memories.dram.size = "1 MiB"

[power]
reference_voltage = "1 V"
voltage_exponent = 2
static = { published = "1 mW" }
idle_energy_per_cycle = { published = "0 pJ" }

[handover]
cycles = { published = 10 }
cycles_per_byte = { published = 2 }
shared_buffers = true

[backends]
npu = { energy_per_cycle = { published = "2 nJ" }, cycles_per_mac = 1, cycles_per_element = 1 }
portable = { energy_per_cycle = { published = "1 nJ" }, cycles_per_mac = 9, cycles_per_element = 1 }
"""
CHIP = parse_device(PROFILE, "round.toml")


def estimate(costs, device=CHIP, **config):
    config = {"cpu_cores": 1} | config
    knobs = tuple(Knob(name, (value,)) for name, value in config.items())
    return Estimate(device, costs, Workload(), knobs).explain(config)


def micros(result):
    return result.figures["inference"].value * 1e6


def graph(*stages):
    """Each stage is its name, backend, cycles, and the one-letter stages that it waits for."""
    return Costs(
        tuple(Stage(name, tuple(after)) for name, _, _, after in stages),
        tuple(Cost(name, backend, cycles=cycles) for name, backend, cycles, _ in stages),
    )


# CPU  a 0-100   c 100-400             d 600-650
# NPU            b 100-600
DIAMOND = graph(
    ("a", "portable", 100, ""), ("b", "npu", 500, "a"),
    ("c", "portable", 300, "a"), ("d", "portable", 50, "bc"),
)  # fmt: skip
# NPU  a 0-200   c 200-400
# CPU            b 200-500   d 500-800
PIPELINE = graph(
    ("a", "npu", 200, ""), ("b", "portable", 300, "a"),
    ("c", "npu", 200, ""), ("d", "portable", 300, "c"),
)  # fmt: skip
CHAIN = graph(("a", "npu", 200, ""), ("b", "portable", 300, "a"), ("c", "npu", 100, "b"))
ONE_PROCESSOR = graph(("a", "npu", 200, ""), ("b", "npu", 300, ""))


@pytest.mark.parametrize(
    ("costs", "in_turn", "overlapped"),
    [(DIAMOND, 950, 650), (PIPELINE, 1000, 800), (CHAIN, 600, 600), (ONE_PROCESSOR, 500, 500)],
)
def test_overlap_follows_the_timeline(costs, in_turn, overlapped):
    assert micros(estimate(costs, overlap="off")) == pytest.approx(in_turn)
    assert micros(estimate(costs, overlap="on")) == pytest.approx(overlapped)


def test_overlap_saves_only_static_energy():
    work = 450 * 1e-9 + 500 * 2e-9
    for overlap, seconds in (("off", 950e-6), ("on", 650e-6)):
        energy = estimate(DIAMOND, overlap=overlap).figures["energy"].value
        assert energy == pytest.approx(work + 1e-3 * seconds)


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["npu", "portable"]), st.integers(1, 999), st.sets(st.integers(0, 6))
        ),
        min_size=1,
        max_size=8,
    )
)
def test_overlap_never_beats_the_critical_path_or_the_busiest_processor(drawn):
    stages, path, load = [], {}, {"npu": 0, "portable": 0}
    for index, (backend, cycles, earlier) in enumerate(drawn):
        after = [str(other) for other in earlier if other < index]
        stages.append((str(index), backend, cycles, after))
        path[str(index)] = cycles + max((path[name] for name in after), default=0)
        load[backend] += cycles
    found = round(micros(estimate(graph(*stages), overlap="on")))
    assert max(*path.values(), *load.values()) <= found <= sum(load.values())


def test_more_cores_speed_up_only_the_parallel_share_of_cpu_work():
    assert micros(estimate(CHAIN, cpu_cores=4)) == pytest.approx(300 + 300 * (0.2 + 0.8 / 4))


@pytest.fixture
def table(tmp_path):
    """Timed all on the NPU, with 100 bytes passed on by the first stage and 50 by the second."""

    def costed(weights=0, **config):
        (tmp_path / "stages.csv").write_text(
            "stage,cycles,macs,output [B],weights [B],basis\n"
            f"a,200,200,100,{weights},published\nb,30,30,50,0,published\nc,100,100,4,0,published\n"
        )
        model = load_model(ModelSettings(source="stages.csv"), CHIP, tmp_path)
        costs = model.costs(tuple(Knob(name, (value,)) for name, value in config.items()))
        return estimate(costs, **config)

    return costed


def test_shared_buffers_save_the_copies_but_not_the_calls(table):
    work, calls, copies = 200 + 30 * 9 + 100, 2 * 10, (100 + 50) * 2
    mixed = {"backend.b": "portable"}
    assert micros(table(**mixed, buffers="copy")) == pytest.approx(work + calls + copies)
    assert micros(table(**mixed, buffers="shared")) == pytest.approx(work + calls)
    assert micros(table(buffers="copy")) == pytest.approx(330)


def test_only_shared_buffers_get_past_the_npus_memory_limit(table):
    assert table(weights=1000, buffers="copy").failure is None
    failure = table(weights=1001, buffers="copy").failure
    assert "1000 B of memory that the NPU can address" in failure.text
    assert table(weights=1001, buffers="shared").failure is None
    assert table(weights=1001, buffers="copy", **{"backend.a": "portable"}).failure is None


def test_an_assumed_figure_widens_the_interval_and_is_named():
    doubtful = parse_device(PROFILE.replace('published = "1 mW"', 'assumed = "1 mW"'), "round.toml")
    sure, unsure = (estimate(CHAIN, device).figures["energy"] for device in (CHIP, doubtful))
    assert sure.low == sure.high == unsure.value
    assert unsure.high - unsure.value == pytest.approx(0.3 * 1e-3 * 600e-6)
    for device, named in ((CHIP, False), (doubtful, True)):
        assert ("power.static" in Estimate(device, CHAIN, Workload(), ()).assumed({})) == named


def test_the_interval_of_a_time_is_the_same_factor_either_way():
    costs = Costs((Stage("a"),), (Cost("a", "npu", cycles=1e4, spread=1.0),))
    time = estimate(costs, CHIP).figures["inference"]
    assert (time.low, time.high) == pytest.approx((time.value / 2, time.value * 2))


def test_other_work_brings_the_cpus_doubt_into_the_interval():
    """1,000 cycles at 1 nJ, give or take 30 %, in each 10 ms: 0.03 mW either way."""
    text = PROFILE.replace('{ published = "1 nJ" }', '{ assumed = "1 nJ" }')
    config = {"cpu_cores": 1, "sleep": "none"}
    knobs = tuple(Knob(name, (value,)) for name, value in config.items())
    made = Estimate(parse_device(text, ""), ONE_PROCESSOR, Workload(0.01, 1000), knobs)
    power = made.explain(config).figures["average_power"]
    assert power.high - power.value == pytest.approx(0.03e-3)
    assert "backends.portable.energy_per_cycle" in made.assumed(config)
    without = replace(made, workload=Workload(0.01))
    assert "backends.portable.energy_per_cycle" not in without.assumed(config)


STEPPED = parse_device(
    PROFILE.replace("steps = [{", 'steps = [{ up_to = "0.5 MHz", voltage = "0.5 V" }, {'),
    "stepped.toml",
)


def test_a_clock_at_the_top_of_an_assumed_step_is_said_to_rest_on_it():
    knobs = (Knob("core_clock", (0.1e6, 0.5e6)),)
    found = Estimate(STEPPED, CHAIN, Workload(), knobs)
    assert "clock.steps.0.up_to" in found.assumed({"core_clock": 0.5e6})
    assert "clock.steps.0.up_to" not in found.assumed({"core_clock": 0.1e6})


def test_below_the_reference_voltage_a_lower_exponent_is_the_harmful_side():
    # 1 mW of leakage and 1 mW of NPU at 1 V. The exponent of 2 is assumed, so it may be 1.4.
    costs = graph(("a", "npu", 100, ""))
    power = estimate(costs, STEPPED, core_clock=0.5e6).figures["active_power"]
    assert (power.value, power.high) == pytest.approx((2e-3 * 0.5**2, 2e-3 * 0.5**1.4))


@pytest.mark.parametrize(("clock", "named"), [(2e6, True), (1e6, False)])
def test_a_clock_near_the_npus_assumed_top_is_said_to_rest_on_it(clock, named):
    """The top of 2 MHz is assumed, so it may be 1.4 MHz."""
    device = parse_device(PROFILE.replace("overlap = true", 'clock = "2 MHz"'), "")
    made = Estimate(device, CHAIN, Workload(), (Knob("npu_clock", (1e6, 2e6)),))
    assert ("npu.clock" in made.assumed({"npu_clock": clock})) == named
