"""How the drivers cope with their meters' documented quirks, as our simulators act them out."""

import contextlib
import json
import time
import zipfile

import numpy as np
import pytest

from power import BenchError, MeasurementError, MeterSettings, analyze, open_meter, read_capture
from power.simulators import pulses, serve

SOURCE = {"powers_board": True}


@contextlib.contextmanager
def opened(server, kind, **settings):
    given = MeterSettings(kind=kind, port=server.url, voltage="1.8 V", **settings)
    with open_meter(given) as meter:
        yield meter


def steady(current):
    return pulses(current, current)


def overhear(simulator):
    """The time and text of each command."""
    heard, answer = [], simulator.answer
    simulator.answer = lambda line, now: heard.append((now, line)) or answer(line, now)
    return heard


@pytest.mark.parametrize(
    ("kind", "settings", "current", "offset"),
    [("keithley-2400", SOURCE, 30e-6, 6e-6), ("currentranger", {}, 2e-3, 0.403e-3)],
)
def test_a_current_low_in_its_range_is_less_sure(kind, settings, current, offset):
    with serve(kind, steady(current)) as server, opened(server, kind, **settings) as meter:
        found = analyze(meter.capture(0.1))
    assert offset / current < found.accuracy < offset / current + 0.05
    assert any(notice.code == "meter_offset" for notice in found.notices)


def test_an_auto_ranging_currentranger_is_refused():
    with serve("currentranger") as server, opened(server, "currentranger") as meter:
        server.simulator.line = lambda n, *_: "10.07e-3\r\n" if n % 5 else "99.93e-6\r\n"
        with pytest.raises(MeasurementError, match="auto-ranging"):
            meter.capture(0.3)


def test_an_ina219s_coarse_power_is_not_used():
    reading = "Bus Voltage: 3.30 V\nCurrent: 1.70 mA\nPower: 4.00 mW\n"  # in steps of 2 mW
    with serve("lines") as server:
        server.simulator.line = lambda *_: reading
        with opened(server, "lines") as meter:
            assert analyze(meter.capture(0.1)).average_power.value == pytest.approx(3.3 * 1.7e-3)


@pytest.mark.parametrize(("missed", "settings"), [(b"\x11\x01", {}), (b"\x0d\x07\x08", SOURCE)])
def test_a_ppk2_left_at_5_v_stays_off_if_it_misses_a_command(missed, settings):
    with serve("ppk2", supply=5.0) as server:
        ppk2, receive, heard = server.simulator, server.simulator.receive, []
        ppk2.mode = 2
        ppk2.receive = lambda data, now: (
            heard.append(data) or receive(data.replace(missed, b""), now)
        )
        with pytest.raises(BenchError, match="did not take"), opened(server, "ppk2", **settings):
            pass
    assert b"\x0c\x01" not in b"".join(heard)


@pytest.mark.parametrize(("rate", "current", "accuracy"), [(1000, 1e-3, 0.1), (100_000, 0.2, 0.15)])
def test_a_ppk2_file_is_as_sure_as_its_range_and_rate(tmp_path, rate, current, accuracy):
    records = np.array([(current * 1e6, 0x5555)] * 500, "<f4,>u2")
    with zipfile.ZipFile(tmp_path / "load.ppk2", "w") as archive:
        archive.writestr("metadata.json", json.dumps({"metadata": {"samplesPerSecond": rate}}))
        archive.writestr("session.raw", records.tobytes())
    found = analyze(read_capture(tmp_path / "load.ppk2"))
    assert found.accuracy == accuracy
    assert any("running average" in warning for warning in found.warnings) == (rate == 1000)


@pytest.mark.parametrize("kind", ["ppk2", "powershield", "stlink-v3pwr", "keithley-2400"])
def test_a_source_is_switched_off_after_a_fault(kind):
    with serve(kind) as server:
        server.simulator.disconnect = lambda: None  # only a command counts
        with contextlib.suppress(KeyError), opened(server, kind, **SOURCE) as meter:
            meter.start()
            assert server.simulator.powered
            raise KeyError
        deadline = time.monotonic() + 10
        while server.simulator.powered and time.monotonic() < deadline:
            time.sleep(0.02)
        assert not server.simulator.powered


def test_an_st_meter_calibrates_with_the_board_off():
    with serve("stlink-v3pwr") as server:
        server.simulator.greetings = {
            "powershield": "STLINK-V3PWR 1",
            "power_monitor": "power_monitor",
        }
        heard = overhear(server.simulator)
        with opened(server, "stlink-v3pwr", **SOURCE):
            when = {line: now for now, line in heard}
    assert when["pwr off"] <= when["volt 1800m"] < when["pwr on"] - 1


def test_a_v3pwr_may_acknowledge_stop_before_its_stream_ends():
    with serve("stlink-v3pwr", steady(4e-3)) as server:
        answer = server.simulator.answer
        server.simulator.answer = lambda line, now: (
            (b"ack stop\r\n\r\n" if line == "stop" else b"") + answer(line, now)
        )
        with opened(server, "stlink-v3pwr", **SOURCE) as meter:
            assert analyze(meter.capture(0.1)).mean_current == pytest.approx(4e-3, rel=0.01)


def test_a_powershield_that_ends_its_stream_unasked_is_over_range():
    with serve("powershield") as server, opened(server, "powershield", **SOURCE) as meter:
        pieces = [b"\x52\xa0" * 10 + b"\xf0\xf4\xff\xff"]
        server.simulator.encode = lambda *_: pieces.pop() if pieces else b""
        with pytest.raises(MeasurementError, match="stopped by itself"):
            meter.capture(0.1)
