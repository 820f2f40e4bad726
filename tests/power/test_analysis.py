"""Figures of waveforms whose true values follow from arithmetic."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from power import Capture, Trace, analyze

RATE, PERIOD, LENGTH = 100_000, 300, 100
AVERAGE = (30e-3 + 2 * 1e-3) / 3


def bursts(frames=40, noise=0.0, seed=0, marker=True):
    """30 mW for 1 ms in every 3 ms, and 1 mW between."""
    busy = (np.arange(frames * PERIOD) - 50) % PERIOD < LENGTH
    power = np.where(busy, 30e-3, 1e-3) + np.random.default_rng(seed).normal(0, noise, len(busy))
    return Trace.at_rate(RATE, power=power, marker=busy if marker else None)


@pytest.mark.parametrize("marker", [True, False])
def test_every_figure(marker):
    found = analyze(bursts(noise=1e-4, marker=marker))
    expected = {
        "average_power": AVERAGE, "active_power": 30e-3, "sleep_power": 1e-3, "peak_power": 30e-3,
        "energy": 30e-6, "latency": 1e-3, "worst_latency": 1e-3, "period": 3e-3,
    }  # fmt: skip
    assert {name: getattr(found, name).value for name in expected} == pytest.approx(expected, 5e-3)
    assert (found.from_marker, len(found.frames), found.warnings) == (marker, 39, ())


def test_slow_first_frames_are_dropped():
    trace = bursts()
    for frame in (0, 1):
        part = slice(frame * PERIOD + 50, frame * PERIOD + 220)
        trace.power[part], trace.marker[part] = 30e-3, True
    assert analyze(trace).worst_latency.value == pytest.approx(1e-3)
    assert analyze(trace, warm_up=0).worst_latency.value == pytest.approx(1.7e-3)


def test_the_peak_is_a_mean_over_its_window():
    trace = bursts()
    trace.power[3080] = 130e-3
    assert analyze(trace).peak_power.value == pytest.approx(40e-3)
    assert analyze(trace, peak_window=10e-6).peak_power.value == pytest.approx(130e-3)


def test_quiet_stages_and_spikes_do_not_split_or_add_frames():
    trace = bursts(noise=1e-4, marker=False)
    phase = (np.arange(len(trace)) - 50) % PERIOD
    trace.power[(phase >= 30) & (phase < 60)] = 12e-3
    trace.power[phase == 200] = 25e-3
    assert analyze(trace).latency.value == pytest.approx(1e-3)


def test_a_slow_meter_gives_only_the_average_and_says_so():
    found = analyze(Trace.at_rate(1000, power=bursts().power.reshape(-1, 100).mean(axis=1)))
    assert found.average_power.value == pytest.approx(AVERAGE)
    assert (found.active_power, found.energy, found.peak_power, found.latency) == (None,) * 4
    assert "too slow" in found.warnings[0]


def test_noise_has_no_frames():
    found = analyze(Trace.at_rate(RATE, power=np.random.default_rng(0).normal(1e-3, 2e-4, 9999)))
    assert (found.frames_found, found.energy) == (0, None)


def test_intervals_cover_the_truth_as_often_as_they_say():
    analyses = [analyze(bursts(20, 2e-3, seed)) for seed in range(200)]
    # These bursts start and end on a sample, so only the scatter is in doubt.
    found = [each.average_power.widened(-each.rounding) for each in analyses]
    assert 0.90 <= np.mean([each.low <= AVERAGE <= each.high for each in found]) <= 0.99


@given(st.integers(0, 11_000), st.integers(1, 900), st.booleans())
def test_lost_samples_never_leave_the_truth_outside_the_interval(first, count, marker):
    trace = bursts(marker=marker)
    trace.power[first : first + count] = np.nan
    found = analyze(trace, allowed_loss=0.1)
    assert found.lost_samples == count
    for interval, truth in ((found.average_power, AVERAGE), (found.energy, 30e-6)):
        assert interval.low * (1 - 1e-6) <= truth <= interval.high * (1 + 1e-6)


@given(st.integers(7, 5000))
def test_blocks_give_what_the_whole_trace_gives(size):
    trace = bursts(10, 1e-4)
    blocks = Capture(lambda: (trace.part(n, n + size) for n in range(0, len(trace), size)))
    for name in ("average_power", "peak_power", "energy", "sleep_power"):
        whole = getattr(analyze(trace), name).value
        assert getattr(analyze(blocks), name).value == pytest.approx(whole, rel=1e-6)


def test_the_hosts_clock_never_times_a_frame():
    found = analyze(replace(bursts(), clock="host"))
    assert (found.latency, found.average_power.value) == (None, pytest.approx(AVERAGE))
