import pytest

from targets.pooling import pooled
from targets.result import Figure
from targets.trial.report import Report


def pool(name, *values):
    found = pooled(name, [Figure.exact(value, "measured") for value in values])
    return found.value, found.low, found.high


@pytest.mark.parametrize("name", ["latency", "wake", "time.encoder", "peak_power", "ram", "flash"])
def test_times_peaks_and_sizes_pool_to_their_worst(name):
    assert pool(name, 2.9, 3.5, 2.9) == (3.5, 3.5, 3.5)


def test_the_worst_of_a_floor_is_its_least():
    assert pool("sqnr", 30.0, -2.0) == (-2.0, -2.0, -2.0)


def test_a_mean_gets_students_two_sided_interval():
    # The standard deviation is 1, and t for two degrees of freedom is 4.303.
    half = 4.303 / 3**0.5
    assert pool("average_power", 23, 24, 25) == pytest.approx((24, 24 - half, 24 + half), abs=1e-3)


def test_a_metrics_interval_holds_every_reading():
    assert pool("metrics.celsius", 60, 60, 60, 100) == (70, 60, 100)


def test_the_readings_of_one_run_pool_by_the_same_rule():
    readings = {
        "latency": ["2 ms"],
        "ram": ["100 B", "100 B", "400 B"],
        "peak_power": ["90 mW", "20 mW", "20 mW"],
    }
    figures = Report.of(readings, {}, warmup=1).figures("measured")
    assert (figures["ram"].value, figures["peak_power"].value) == (400, 0.09)
