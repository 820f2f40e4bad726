"""Several rails: in tables and captures, on several meters, and on the channels of one."""

import json
import socket
import threading
import time
from contextlib import suppress

import numpy as np
import pytest

import dse as api
from power.analysis import analyze
from power.errors import InputError, MeasurementError
from power.meters.rails import open_meters
from power.meters.settings import MeterSettings
from power.trace import Trace
from targets.bench.allowances import at_any_phase
from targets.rails import with_rails
from targets.result import Figure
from targets.trial.liveness import of_further_rail
from targets.trial.watts import Watts


def answer(done):
    return json.loads(done.stdout)


def test_a_table_adds_its_rails_and_a_limit_holds_on_one_or_on_the_sum(dse, tmp_path):
    rows = "mode,latency [ms],core [mA],rails.io.average_power [mW]\na,1,5,1\nb,1,3,4\nc,1,2,\n"
    (tmp_path / "t.csv").write_text(rows)
    core = ["--column", "core=rails.core.average_power at 1.2V", "--json"]
    best = answer(dse("run", "t.csv", *core))["best"]
    assert (best["config"], best["average_power_mw"]) == ({"mode": "a"}, 7)
    assert best["rails"] == {"core": {"average_power_mw": 6}, "io": {"average_power_mw": 1}}
    limited = api.best(tmp_path / "runs/t", max="rails.core.average_power=4mW")["best"]
    assert limited["average_power_mw"] == pytest.approx(7.6)
    assert dse("export", "runs/t", "--all", "-o", "again.csv").returncode == 0
    assert answer(dse("run", "again.csv", "--json"))["best"]["rails"] == best["rails"]


def test_a_stated_total_that_is_less_than_a_rail_does_not_pass(tmp_path):
    header = "m,average power [mW],rails.a.average_power [mW],rails.b.average_power [mW]"
    (tmp_path / "t.csv").write_text(f"{header}\nx,5,12,\ny,5,6,6\n")
    api.run(tmp_path / "t.csv", out=tmp_path / "run", average_power="9 mW")
    assert api.best(tmp_path / "run")["verdict"] == "fail"


def test_a_rail_whose_column_is_blank_leaves_the_sum_unknown(tmp_path):
    (tmp_path / "t.csv").write_text("m,Rails.A.Energy [uJ],rails.b.energy [uJ]\nx,5,\ny,6,\n")
    with pytest.raises(InputError, match=r"needs energy, which no trial has.*rails.a.energy"):
        api.run(tmp_path / "t.csv", out=tmp_path / "run", energy="9 uJ")


def test_two_columns_of_power_are_asked_about_with_the_way_to_add_them(tmp_path):
    (tmp_path / "t.csv").write_text("mode,core average power [mW],io average power [mW]\na,5,1\n")
    with pytest.raises(InputError, match="rails that add up"):
        api.run(tmp_path / "t.csv", out=tmp_path / "run")


def test_intervals_add_and_peaks_need_not_coincide():
    core, io = Figure(10, 9, 11, "measured"), Figure(4, 2, 5, "estimated")
    each = {name: {"energy": one, "peak_power": one} for name, one in (("a", core), ("b", io))}
    each["a"]["sleep_power"] = core
    found = with_rails(each)
    assert found["energy"] == Figure(14, 11, 16, "estimated")
    assert found["peak_power"] == Figure(14, 9, 16, "estimated")
    assert "sleep_power" not in found and found["rails.a.sleep_power"] == core


def test_a_capture_with_two_currents_gives_each_and_their_sum_over_the_same_frames(dse, tmp_path):
    """The core draws 10 mA for 2 ms in 10, and else 1 mA. The other rail draws 2 mA always."""
    rows = (f"{n / 10},{10 if 20 <= n % 100 < 40 else 1},2,99" for n in range(1200))
    (tmp_path / "c.csv").write_text("time [ms],I1 [mA],I2 [mA],P [mW]\n" + "\n".join(rows))
    found = answer(
        dse("analyze", "c.csv", "--rail", "core=I1 at 1V", "--rail", "io=I2 at 3V", "--json")
    )
    core, io = found["rails"]["core"], found["rails"]["io"]
    assert (found["average_power_mw"], found["energy_uj"]) == pytest.approx((8.8, 32), rel=0.01)
    assert (core["average_power_mw"], core["energy_uj"]) == pytest.approx((2.8, 20), rel=0.01)
    assert (io["average_power_mw"], io["energy_uj"]) == pytest.approx((6, 12), rel=0.01)
    assert "end it in its supply" in dse("analyze", "c.csv", "--rail", "core=I1").stderr


@pytest.mark.parametrize("rate", [100_000, 3100, 170])
@pytest.mark.parametrize("shift", [0.0, 4e-3])
def test_without_a_marker_a_rail_s_energy_is_bounded_at_any_phase(rate, shift):
    """It draws 9 mW for 2 ms in 10, during the inference or else after it, and otherwise 1 mW."""
    fine = (np.arange(rate * 200) + 0.5) / (rate * 200)
    watts = np.where((fine - shift) % 0.01 < 0.002, 9e-3, 1e-3).reshape(rate, 200).mean(axis=1)
    trace = Trace.at_rate(rate, power=watts)
    whole = Watts.of(analyze(trace, warm_up=len(trace)), ["average_power"])
    energy = at_any_phase(whole, trace, 2e-3, 10e-3).intervals["energy"]
    assert energy.low <= 2.001e-6 and 17.999e-6 <= energy.high <= 29e-6
    assert rate < 100_000 or energy.high < 18.2e-6


def test_a_rail_that_reads_only_noise_about_zero_bars_a_pass():
    noise = np.random.default_rng(0).normal(0, 1e-4, 500)
    states = [
        of_further_rail(Trace.at_rate(1000, power=noise + w), False).state for w in (1e-5, 1e-3)
    ]
    assert states == ["missing", "checked"]


def test_a_rail_that_reads_one_value_throughout_bars_a_pass_unless_it_is_steady():
    frozen = Trace.at_rate(1000, power=np.full(500, 1e-3))
    assert [of_further_rail(frozen, steady).state for steady in (False, True)] == [
        "missing",
        "checked",
    ]


@pytest.fixture
def sketch():
    """An INA3221 sketch with two channels in use. Set `lost` to have the second read nothing."""
    state = {"lost": False}

    def talk(server):
        with suppress(OSError), server.accept()[0] as link:
            for n in range(10**6):
                io = 0 if state["lost"] else 2 + n % 3 / 100
                link.sendall(f"CH1: {5 + n % 5 / 100:.3f} mA, CH2: {io:.3f} mA\r\n".encode())
                time.sleep(0.002)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=talk, args=[server], daemon=True).start()
        state["port"] = f"socket://127.0.0.1:{server.getsockname()[1]}"
        yield state


def channels(port, **wanted):
    return {
        name: MeterSettings(kind="lines", port=port, voltage=volts, options={"channel": channel})
        for name, (channel, volts) in wanted.items()
    }


def test_the_channels_of_one_sketch_are_rails_and_one_that_is_lost_fails(sketch, tmp_path):
    rails = channels(sketch["port"], core=("CH1", "1.8 V"), io=("CH2", "3.3 V"))
    with open_meters(rails, tmp_path) as meters:
        meters.start()
        time.sleep(0.3)
        watts = {name: np.nanmean(trace.signal) for name, trace in meters.stop().items()}
        assert watts == pytest.approx({"core": 5.02e-3 * 1.8, "io": 2.01e-3 * 3.3}, rel=0.002)
        sketch["lost"] = True
        time.sleep(0.2)
        meters.start()
        time.sleep(0.2)
        with pytest.raises(MeasurementError, match=r"rail io: .*stuck at zero"):
            meters.stop()


def test_one_channel_is_not_counted_as_two_rails(sketch, tmp_path):
    rails = channels(sketch["port"], core=("CH1", "1.8 V"), io=("1", "3.3 V"))
    with pytest.raises(InputError, match="as core does"), open_meters(rails, tmp_path):
        pass


BENCH = """\
budget = { latency = "3 ms", average_power = "30 mW" }
model.source = "stages.csv"
device.profile = "imxrt700"
search.repeats = 1
target.kind = "bench"
space = { core_clock = "192 MHz", backend.net = "npu", sleep = "sleep", unused_domains = "off" }
rails.core = { kind = "ppk2", port = "sim", voltage = "1.0 V", accuracy = "1 %" }
rails.io = { kind = "ppk2", port = "sim", voltage = "3.3 V", accuracy = "1 %" }
"""


def test_two_simulated_meters_add_up_to_what_one_reads(dse, tmp_path):
    """The simulated board draws three quarters of its power from the first rail."""
    (tmp_path / "stages.csv").write_text("stage,backend,cycles\nnet,npu,459000\n")
    (tmp_path / "two.toml").write_text(BENCH)
    (tmp_path / "one.toml").write_text(
        BENCH.replace("rails.core", "meter").replace("rails.io", "#")
    )
    two, one = (answer(dse("run", name, "--json"))["best"] for name in ("two.toml", "one.toml"))
    for key in ("average_power_mw", "energy_uj", "active_power_mw"):
        assert two[key] == pytest.approx(one[key], rel=0.01)
        assert two["rails"]["io"][key] == pytest.approx(one[key] / 4, rel=0.01)
    assert dse("best", "runs/two", "--max", "rails.io.average_power=6.5mW").returncode == 0
    assert dse("best", "runs/two", "--max", "rails.io.average_power=5mW").returncode == 1
    assert "<h2>Rails</h2>" in (tmp_path / "runs/two/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rails.io", "meter", "in place of"),
        ('port = "sim"', 'port = "/dev/ttyNONE"', "only lines can share"),
        ('port = "sim", voltage = "3.3', 'port = "/dev/ttyNONE", voltage = "3.3', "or of none"),
        ("average_power", "rails.cor.average_power", "did you mean core"),
        ("rails.io", 'rails."i o"', "name a rail"),
    ],
)
def test_bad_rails_are_refused(tmp_path, old, new, message):
    (tmp_path / "s.toml").write_text(BENCH.replace(old, new))
    with pytest.raises(InputError, match=message):
        api.run(tmp_path / "s.toml", out=tmp_path / "run")
