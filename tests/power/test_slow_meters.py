"""Intervals from meters that take few samples in a burst. The truth is the waveform's integral."""

import numpy as np
import pytest

from power import Trace, analyze

STEP = 2e-3
SHAPES = {
    "flat": ([1.0], [1.0]),
    "two stages": ([0.4, 0.6], [1.0, 0.6]),
    "slow start": ([0.1, 0.9], [0.5, 1.0]),
}


def sampled(seed, averaging, marked, shape="flat", samples=(5.5, 12)):
    """Return a trace of 20 to 60 frames, half of them in step with the meter, and the truth."""
    random = np.random.default_rng(seed)
    length = random.uniform(*samples) * STEP
    period = length + random.uniform(8, 30) * STEP
    if random.random() < 0.5:
        period = round(2 * period / STEP) * STEP / 2
    idle, top = random.uniform(0.1e-3, 8e-3), 30e-3
    shares, levels = map(np.array, SHAPES[shape])
    corners = np.concatenate([[0], np.cumsum(shares) * length, [period]])
    powers = np.append(top * levels, idle)
    sums = np.append(0, np.cumsum(powers * np.diff(corners)))
    time = np.arange(int(random.integers(20, 60) * period / STEP)) * STEP
    turns, phase = np.divmod(time + random.uniform(length, period), period)
    if averaging:
        power = np.diff(turns * sums[-1] + np.interp(phase, corners, sums)) / STEP
    else:
        power = powers[np.searchsorted(corners, phase[:-1], "right") - 1]
    power = power + random.normal(0, random.uniform(0, 0.01) * top, len(power))
    pin_read = random.choice([0, 0.5, 1]) * STEP if averaging else 0
    marker = (phase[:-1] + pin_read) % period < length if marked else None
    truth = {
        "active_power": sums[-2] / length,
        "energy": sums[-2],
        "average_power": sums[-1] / period,
    }
    return Trace(time, power=power, marker=marker), truth


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("marked", [True, False])
@pytest.mark.parametrize("averaging", [True, False])
def test_intervals_hold_the_truth_and_stay_narrow(averaging, marked, shape):
    traces = [sampled(seed, averaging, marked, shape) for seed in range(100)]
    found = [(analyze(trace), truth) for trace, truth in traces]
    for name in ("active_power", "energy", "average_power"):
        pairs = [(getattr(analysis, name), truth[name]) for analysis, truth in found]
        assert np.mean([one.low <= truth <= one.high for one, truth in pairs]) >= 0.93, name
        # One sample more or less is 12 % of a typical burst here.
        assert np.median([(one.high - one.low) / 2 / truth for one, truth in pairs]) < 0.13, name


@pytest.mark.parametrize("marked", [True, False])
def test_active_power_does_not_read_low(marked):
    traces = [sampled(seed, True, marked, samples=(7, 7.5)) for seed in range(30)]
    found = [analyze(trace).active_power.value for trace, _ in traces]
    assert found == pytest.approx([30e-3] * 30, rel=0.01)


@pytest.mark.parametrize("averaging", [True, False])
def test_the_average_holds_where_bursts_are_too_short_to_measure(averaging):
    traces = [sampled(seed, averaging, False, samples=(1.2, 3)) for seed in range(100)]
    pairs = [(analyze(trace).average_power, truth["average_power"]) for trace, truth in traces]
    assert np.mean([one.low <= truth <= one.high for one, truth in pairs]) >= 0.93


@pytest.mark.parametrize("frames", [1, 2])
def test_one_burst_or_one_period_gives_no_interval_of_zero_width(frames):
    busy = np.arange(30 + 100 * frames) % 100 >= 60
    power = np.where(busy, 40e-3, 10e-3) + np.random.default_rng(0).normal(0, 1e-4, len(busy))
    found = analyze(Trace.at_rate(1000, power=power), peak_window=1e-3)
    intervals = [found.average_power, found.active_power, found.energy, found.peak_power]
    assert all(one.low < one.high for one in intervals)
    assert found.average_power.low < 22e-3 < found.average_power.high
