import pytest
from hypothesis import given
from hypothesis import strategies as st

from power.errors import InputError
from power.quantities import parse, show


@pytest.mark.parametrize(
    ("text", "dimension", "value"),
    [
        ("2.39 ms", "time", 0.00239),
        ("120µs", "time", 120e-6),
        ("120 μs", "time", 120e-6),
        ("192MHZ", "frequency", 192e6),
        ("500 mHz", "frequency", 0.5),
        ("500 mhz", "frequency", 500e6),
        ("512 KiB", "size", 524288),
        ("512 kB", "size", 512000),
        ("8 MB", "size", 8e6),
        ("20_000 cycles", "cycles", 20_000),
        ("100 mΩ", "resistance", 0.1),
        ("1ohm", "resistance", 1),
        ("220 mAh", "charge", 792),
        ("5 %", "share", 0.05),
    ],
)
def test_quantities_are_read_into_si(text, dimension, value):
    assert parse(text, dimension) == value


@pytest.mark.parametrize("text", [3, "3", "ms", "3 mW", "1,5 ms", "1e999 s", "nan ms", True, ""])
def test_what_is_not_a_time_is_refused(text):
    with pytest.raises(InputError, match='write it like "3 ms"'):
        parse(text, "time")


@pytest.mark.parametrize("text", ["8 Mb", "8 Mib", "8 Kb", "8 Gb"])
def test_bits_are_not_bytes(text):
    with pytest.raises(InputError, match="counts bits"):
        parse(text, "size")


@given(st.floats(1e-13, 1e12), st.sampled_from(["time", "power", "size", "frequency", "cycles"]))
def test_what_is_shown_reads_back(value, dimension):
    assert parse(show(value, dimension), dimension) == pytest.approx(value, rel=1e-3)
