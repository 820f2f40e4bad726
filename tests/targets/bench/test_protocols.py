"""What boards say, read without a board."""

import zlib
from statistics import median

import pytest
from hypothesis import given
from hypothesis import strategies as st

from power import MeasurementError
from targets.bench.agent import parse_reply, parse_run
from targets.bench.mlperf import parse_infer, parse_log
from targets.trial.errors import WrongOutputError
from targets.trial.outputs import OutputCheck, same_output
from targets.trial.pattern import Pattern, clean, read_all
from targets.trial.report import Report

BODY = (
    "@7 ok frames=9 period=3000 late=0 hz=100000000 output=0badf00d latency=251000,262000 "
    "wake=12000,12000 other_work=0,0 inference=239000,250000 time.encoder=39000,40000"
)
REPLY = f"{BODY} *{zlib.crc32(BODY.encode()):08x}"


def test_the_agents_cycles_become_seconds():
    figures = parse_run(parse_reply(f"noise{REPLY}", "@7"), 9, 3000).figures("measured")
    found = [figures[name].value for name in ("latency", "wake", "time.encoder")]
    assert found == pytest.approx([2.62e-3, 120e-6, 390e-6])


@pytest.mark.parametrize(
    ("micros", "latency"),
    [
        ("2600,2750", 2.62e-3),  # an RC timer that runs 5 % fast
        ("42952183,42952293", 42.952293),  # 2^32 cycles more
        ("6510,6620", 6.62e-3),  # the core slept for 4 ms while the NPU worked
    ],
)
def test_a_cycle_counter_that_wraps_or_stops_is_overruled(micros, latency):
    report = parse_run(parse_reply(REPLY, "@7") | {"micros": micros}, 9, 3000)
    assert report.latency.longest == pytest.approx(latency)
    assert bool(report.notices) == (latency > 3e-3) == ("time.encoder" not in report.times)


@given(st.integers(3, len(REPLY) - 1), st.sampled_from(["", "5", " ", "\ufffd"]))
def test_no_damage_to_an_agents_reply_goes_unseen(place, other):
    damaged = REPLY[:place] + other + REPLY[place + 1 :]
    if damaged != REPLY:
        with pytest.raises(MeasurementError):
            parse_reply(damaged, "@7")


def test_a_real_mlperf_transcript_gives_its_published_throughput(shared_data):
    log = shared_data / "captures/energyrunner_u575_kws_performance/log.txt"
    windows = parse_log(log.read_text())
    assert len(windows) == 5
    assert 1 / median(window.mean for window in windows) == pytest.approx(34.416, abs=5e-4)


def test_an_mlperf_timer_may_wrap():
    lines = ["m-infer-start-4", f"m-lap-us-{2**32 - 3000}", "m-lap-us-5000", "m-results-[0.5,0.5]"]
    assert parse_infer(lines, 4, 115200).latency.mean == pytest.approx(2e-3)
    with pytest.raises(MeasurementError, match="two sound timestamps"):
        parse_infer(lines[:2] + lines[3:], 4, 115200)
    lines[1] = "m-lap-us--3000"  # printed as signed
    assert parse_infer(lines, 4, 115200).latency.mean == pytest.approx(2e-3)
    lines[1] = f"m-lap-us-{2**32 // 160 - 3000}"  # a cycle counter over 160 MHz
    with pytest.raises(MeasurementError, match="went back"):
        parse_infer(lines, 4, 115200)


@pytest.mark.parametrize(
    ("pattern", "line"),
    [
        ("took {latency:us} us", "\x1b[1;32m[00:01.2] <inf> app: Took  2390us\x1b[0m"),
        ("took {latency}", "took 2.39 ms"),
        ("run ... {latency:cycles} cycles", "run 3 of 10: 239000 cycles"),
    ],
)
def test_patterns_read_through_colours_and_prefixes(pattern, line):
    report = Report.of(read_all([Pattern(pattern)], [clean(line)]), {"core_clock": 100e6})
    assert report.latency.longest == pytest.approx(2.39e-3)


@pytest.mark.parametrize("line", ["2,390 us", "23\x0090 us", "2\ufffd90 us"])
def test_a_number_is_never_cut_out_of_a_longer_one(line):
    with pytest.raises(MeasurementError):
        read_all([Pattern("{latency:us} us")], [clean(line)])


def test_scores_have_a_tolerance_and_checksums_have_none():
    assert same_output("[0.01, 0.99]", "0.00,1.00", 0.02)
    assert not same_output("0.05,0.95", "0.00,1.00", 0.02)
    assert not same_output("1001", "1000", 0.02)


def test_without_a_reference_an_output_is_outvoted_by_other_clocks():
    check, small = OutputCheck([], 0.02, []), {"model": "small"}
    assert check.check([["aa"]], small | {"core_clock": 1e6})[1] == []
    assert check.check([["aa"]], small | {"core_clock": 2e6})[1] == []
    with pytest.raises(WrongOutputError, match="2 others gave"):
        check.check([["bb"]], small | {"core_clock": 3e6})
    evidence, _ = check.check([["cc"]], {"model": "large", "core_clock": 1e6})
    assert evidence.state == "missing"
    assert "output_knobs" in evidence.text
