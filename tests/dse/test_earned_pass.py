"""Programs that break a deadline of 3 ms in some way that a pass must not overlook."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

import dse as api
from dse.judging.budget import Overrides
from dse.search.options import SearchOptions
from dse.search.runner import run_study
from dse.study.file import load_study
from power.errors import BenchError
from targets.trial.alarms import alarms

COUNT = "n=$(cat count 2>/dev/null || echo 0); echo $((n + 1)) > count\n"
FAST = """echo '{"latency_ms": 2}'\n"""


@pytest.fixture
def study(tmp_path):
    """Writes a study of one shell script, which knows how often it has run as `$n`."""

    def write(script, target="", values=(1,), budget="", repeats=1):
        (tmp_path / "bench.sh").write_text(COUNT + script)
        (tmp_path / "study.toml").write_text(
            f'space.a = {list(values)}\nsearch.repeats = {repeats}\n[budget]\nlatency = "3 ms"\n'
            f'{budget}\n[target]\nkind = "command"\nrun = "sh bench.sh {{a}}"\n{target}\n'
        )
        return tmp_path / "study.toml"

    return write


def answer_of(path, **budget):
    api.run(path, out=path.parent / "run", sampler="grid")
    return api.best(path.parent / "run", **budget)


def codes(answer):
    return {notice["code"] for notice in answer["notices"]}


def test_a_sound_program_passes_with_its_evidence(study, tmp_path):
    answer = answer_of(study(FAST))
    states = {one["subject"]: one["state"] for one in answer["evidence"]}
    assert answer["verdict"] == "pass" and "missing" not in states.values()
    assert (states["sign_off"], states["lines"], states["output"]) == (
        "checked",
        "checked",
        "unchecked",
    )
    assert 'id="evidence"' in (tmp_path / "run/report.html").read_text()


def test_a_point_that_was_not_signed_off_cannot_pass(study):
    path = study('echo "{\\"latency_ms\\": $1, \\"ram_kib\\": $((10 - $1))}"', values=(1, 2))
    assert answer_of(path)["verdict"] == "pass"
    other = api.best(path.parent / "run", ram="8 KiB")
    assert (other["verdict"], other["best"]["config"]) == ("too_close", {"a": 2})
    assert "not_signed_off" in codes(other)
    api.run(path, out=path.parent / "run", ram="8 KiB")
    assert api.best(path.parent / "run")["verdict"] == "pass"


@pytest.mark.parametrize("run", [0, 2, 4], ids=["search", "sign-off", "reference"])
def test_one_late_frame_counts_wherever_it_was_seen(study, run):
    script = f"[ $n = {run} ] && t=9 || t=2\n" + 'echo "{\\"inference_ms\\": [2, $t, 2]}"'
    answer = answer_of(study(script, repeats=3))
    assert (answer["verdict"], answer["best"]["latency_ms"]) == ("fail", 9)


@pytest.mark.parametrize(
    ("once", "code"),
    [
        ("kill -SEGV $$", "crash"),
        ("exit 1", "unreliable"),
        ("echo 'HardFault at 0x800'", "crash"),
        ("echo 'deadline missed'", "late_start"),
        ("echo '{\"latency_ms\": 9'", "unread_lines"),
        ("echo '{\"max_latency_ms\": 9}'", "unread_lines"),
        ("echo '[12:00] {\"latency_ms\": 9}'", "unread_lines"),
    ],
)
def test_bad_news_of_one_sign_off_stays_for_good(study, once, code):
    path = study(f"[ $n = 2 ] && {once}\n{FAST}", repeats=3)
    answer = answer_of(path)
    assert answer["verdict"] == "too_close" and code in codes(answer)
    assert api.trials(path.parent / "run").status.tolist() == ["failed"]
    options = SearchOptions(path.parent / "run", retry_failed=True)
    assert (
        run_study(load_study(path, Overrides()), options, api_silence()).verdict.outcome != "pass"
    )


def api_silence():
    return type("Silent", (), {"say": lambda *_: None, "update": lambda *_: None})()


def test_the_next_best_wins_when_the_best_has_crashed(study):
    script = '[ $1 = 1 ] && [ $n = 3 ] && exit 139\necho "{\\"latency_ms\\": $1}"'
    answer = answer_of(study(script, values=(1, 2), repeats=3))
    assert (answer["verdict"], answer["best"]["config"]) == ("pass", {"a": 2})
    assert "cheaper" in codes(answer)


@pytest.mark.parametrize(
    "line",
    [
        "HardFault count: 0",
        "0 overruns",
        "no deadline missed",
        "UART overrun errors: 0",
        "Deadline misses this run: 0",
        "stack overflow protection: on",
        "*** Booting Zephyr OS build v4.1.0 ***",
    ],
)
def test_good_news_is_no_alarm(study, line):
    assert answer_of(study(f"echo '{line}'\n{FAST}"))["verdict"] == "pass"


@pytest.mark.parametrize("pattern", ["took {inference:ms}", "took {inference:ms} ms"])
@pytest.mark.parametrize(
    ("worst", "milliseconds"),
    [("1.2 s", 1200), ("4000us", 4), ("1,200.5 ms", None), ("nan ms", None), ("1m3s", None)],
)
def test_a_line_is_read_as_printed_or_bars_a_pass(study, pattern, worst, milliseconds):
    path = study(f"echo took 2 ms; echo took {worst}; echo took 2 ms", f'results = "{pattern}"')
    answer = answer_of(path)
    if milliseconds:
        assert (answer["verdict"], answer["best"]["latency_ms"]) == ("fail", milliseconds)
    else:
        assert answer["verdict"] == "too_close" and "unread_lines" in codes(answer)


def test_the_advice_to_ignore_a_line_works(study):
    script, results = (
        "echo took 2 ms; echo loading took 1,200 ms",
        'results = "took {latency:ms} ms"',
    )
    assert answer_of(study(script, results))["verdict"] == "too_close"
    assert answer_of(study(script, f'{results}\nignore = "loading"'))["verdict"] == "pass"


def test_keys_in_two_units_are_both_read(study):
    answer = answer_of(study(FAST + """echo '{"latency_s": 1.5}'\n""" + FAST))
    assert answer["best"]["latency_ms"] == 1500


def test_a_late_frame_before_megabytes_of_output_is_read(study):
    flood = "yes 'op CONV_2D delegated, at arena offset 0' | head -130000"
    script = f"echo took 50 ms; {flood}; echo took 2 ms"
    path = study(script, 'results = "took {inference:ms} ms"')
    assert answer_of(path)["best"]["latency_ms"] == 50
    assert max(log.stat().st_size for log in path.parent.rglob("commands.log")) < 3 << 20


@pytest.mark.parametrize("target", ['inputs = "study.toml"', 'build = "true"'])
def test_a_changed_script_is_measured_again(study, target):
    assert answer_of(study(FAST, target))["verdict"] == "pass"
    assert answer_of(study(FAST.replace("2", "20"), target))["verdict"] == "fail"


def test_another_prefix_is_measured_and_the_worst_board_judged(study):
    script = 'echo "{\\"latency_ms\\": $T}"'
    assert answer_of(study(script, 'prefix = "env T=2"'))["verdict"] == "pass"
    answer = answer_of(study(script, 'prefix = "env T=20"'))
    assert answer["verdict"] == "fail" and "several_boards" in codes(answer)


def test_a_finished_study_measures_its_winner_again(study, dse, tmp_path):
    """The script reads a file that the study does not name."""
    path, answers = study('echo "{\\"latency_ms\\": $(cat time)}"', repeats=2), []
    for milliseconds in ("2", "2", "20"):
        (tmp_path / "time").write_text(milliseconds)
        answers.append(json.loads(dse("run", path, "--json").stdout))
    assert [one["verdict"] for one in answers] == ["pass", "pass", "fail"]
    assert answers[1]["measured_now"] == 2 and "changed_since" in codes(answers[2])


def test_an_image_is_built_again_for_the_winner(study, tmp_path):
    path = study('echo "{\\"latency_ms\\": $(cat $2/time)}"', 'build = "cp time {image}"')
    path.write_text(path.read_text().replace("bench.sh {a}", "bench.sh {a} {image}"))
    for milliseconds, verdict in (("2", "pass"), ("20", "fail")):
        (tmp_path / "time").write_text(milliseconds)
        assert answer_of(path)["verdict"] == verdict


def test_an_input_that_changes_during_the_run_bars_a_pass(study, tmp_path):
    (tmp_path / "weights").write_text("old")
    path = study(f"[ $n = 1 ] && echo new > weights\n{FAST}", 'inputs = "weights"')
    assert "sources_changed" in codes(answer_of(path))
    assert answer_of(path)["verdict"] == "pass"


@pytest.mark.parametrize(
    ("time", "verdict"),
    [
        ("1 + 0.03 * n", "too_close"),
        ("2 + 0.2 * n", "fail"),
        ("2.4 - 0.4 * 0.5 ^ n", "pass"),
        ("2.4 - 0.1 * n", "pass"),
    ],
)
def test_a_trend_across_measurements_must_level_off(study, time, verdict):
    script = f"""awk -v n=$n 'BEGIN {{ print "{{\\"latency_ms\\": " {time} "}}" }}'"""
    answer = answer_of(study(script, repeats=3))
    assert answer["verdict"] == verdict and ("drift" in codes(answer)) == (verdict == "too_close")


@pytest.mark.parametrize(("last", "verdict"), [(40, "too_close"), (10, "pass")])
def test_a_trend_within_a_run_must_level_off(study, last, verdict):
    times = [1 + min(frame, last) / 40 for frame in range(40)]
    answer = answer_of(study(f"echo '{json.dumps({'inference_ms': times})}'"))
    assert answer["verdict"] == verdict


@pytest.mark.parametrize(("target", "verdict"), [("", "too_close"), ('jitter = "3 %"', "pass")])
def test_a_mean_reaches_up_by_its_allowance(study, target, verdict):
    answer = answer_of(study("""echo '{"inference_ms": 2.9}'""", target))
    assert answer["verdict"] == verdict and "mean_latency" in codes(answer)
    assert answer["best"]["details"]["latency_ms"]["high"] == pytest.approx(
        2.9 * (1.03 if target else 1.2)
    )


@pytest.mark.parametrize("signal", ["INT", "KILL"])
@pytest.mark.parametrize(
    ("said", "verdict"),
    [("HardFault", "too_close"), ('{"latency_ms": 31}', "fail"), ("loading", "pass")],
)
def test_bad_news_on_disk_outlasts_a_kill(study, dse, tmp_path, signal, said, verdict):
    once = f"[ $n = 4 ] && echo '{said}' && sleep 0.5 && kill -{signal} $PPID && sleep 9"
    path = study(f"{once}\n{FAST}", repeats=3)
    assert dse("run", path, "--out", "run").returncode not in (0, 1)
    assert "interrupted" in codes(api.best(tmp_path / "run"))
    assert answer_of(path)["verdict"] == verdict


def test_a_shared_run_is_read_from_its_database_or_cannot_pass(study, tmp_path):
    path, storage = study('echo "{\\"latency_ms\\": $(cat time)}"'), tmp_path / "shared.db"
    for bench, milliseconds in (("left", "2"), ("right", "9")):
        (tmp_path / "time").write_text(milliseconds)
        api.run(path, out=tmp_path / bench, storage=f"sqlite:///{storage}", bench=bench)
    assert api.best(tmp_path / "left")["verdict"] == "fail"
    storage.unlink()
    answer = api.best(tmp_path / "left")
    assert answer["verdict"] == "too_close" and "copy_of_shared" in codes(answer)


def test_a_pattern_that_matches_only_our_own_words_clears_nothing(study):
    script = f"[ $n = 0 ] && echo HardFault\n{FAST}"
    assert answer_of(study(script))["verdict"] == "too_close"
    assert answer_of(study(script, 'ignore = ["target", "printed"]'))["verdict"] == "too_close"


def test_a_stated_fault_is_a_crash(study):
    assert "crash" in codes(answer_of(study(f"echo NPU wedged\n{FAST}", 'faults = "wedged"')))


@pytest.mark.parametrize(
    ("line", "target"),
    [
        ('{"latency_ms": 2, "metrics": {"max_gc_ms": 9, "peak_ms": 9}}', ""),
        ("took 2 ms, gc max 9 ms", 'results = "took {latency:ms} ms, gc max {metrics.gc} ms"'),
    ],
)
def test_a_line_that_was_read_as_a_metric_is_not_unread(study, line, target):
    assert answer_of(study(f"echo '{line}'", target))["verdict"] == "pass"


def test_a_second_run_into_one_folder_is_refused(study, dse, tmp_path):
    path = study(f"while [ ! -e go ]; do sleep 0.05; done\n{FAST}")
    command = [sys.executable, "-m", "dse", "run", path, "--out", tmp_path / "run"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as first:
        while not (tmp_path / "count").exists() and first.poll() is None:
            time.sleep(0.05)
        second = dse("run", path, "--out", "run", timeout=120)
        (tmp_path / "go").touch()
    assert (first.returncode, second.returncode) == (0, 2) and "another dse run" in second.stderr


def test_a_run_without_its_database_is_an_error(study):
    answer_of(path := study(FAST))
    (path.parent / "run/trials.db").unlink()
    with pytest.raises(api.InputError, match=r"trials\.db"):
        api.best(path.parent / "run")


def test_a_long_integer_reaches_the_program_whole(study, tmp_path):
    answer_of(study(f"echo $1 > got\n{FAST}", values=(2**62 + 1,)))
    assert (tmp_path / "got").read_text().strip() == str(2**62 + 1)


def test_cycles_at_a_clock_that_was_not_read_back_allow_for_the_pll(study):
    path = study("echo took 200000 cycles", 'results = "took {latency}"')
    path.write_text('space.core_clock = "70 MHz"\n' + path.read_text())
    answer = answer_of(path)
    assert answer["best"]["details"]["latency_ms"]["high"] == pytest.approx(200 / 70 / 0.85)
    assert answer["verdict"] == "too_close" and "clock_not_read_back" in codes(answer)


def test_a_command_run_of_format_1_resumes_and_is_signed_off_with_todays_script(tmp_path):
    stored = Path(__file__).parent / "store/format-1"
    for name in ("command.toml", "command.sh", "stages.csv"):
        shutil.copy(stored / name, tmp_path)
    shutil.copytree(stored / "command", tmp_path / "command")
    assert api.best(tmp_path / "command")["verdict"] == "pass"
    (tmp_path / "command.sh").write_text('echo "{\\"latency_ms\\": 1$1}"; echo $1 >> measured')
    api.run(tmp_path / "command.toml", out=tmp_path / "command", trials=2)
    answer = api.best(tmp_path / "command")
    assert (answer["verdict"], answer["trials"]) == ("fail", 2)


@pytest.mark.parametrize(
    "said",
    [
        "avg 2.0 ms, max 31.0 ms",
        "--- 17 messages dropped ---",
        "<err> tflm: Invoke() failed",
        "deadline_misses=3",
        "Deadline misses this run: 10",
        "HardFault on core: 0",
        "ZEPHYR FATAL ERROR 0: CPU exception",
        "Error: CRC failed",
        "*** Booting Zephyr OS build v4.1.0 ***",
        "took (retry) 31 ms",
        "took 3[00:00:07.412,000] <inf> battery: 41 percent",
        "took 3#.5 ms",
        "took OVERRUN 31 ms",
        "took 0x1f ms",
    ],
)
def test_bad_news_beside_the_results_bars_a_pass(study, said):
    path = study(f"echo took 2 ms; echo '{said}'", 'results = "took {inference:ms} ms"')
    assert answer_of(path)["verdict"] == "too_close"


def test_a_worst_time_that_is_the_warm_ups_is_no_bad_news(study):
    script = "echo took 9 ms; echo took 2 ms; echo took 2 ms; echo max 9 ms"
    path = study(script, 'results = "took {inference:ms} ms"\nwarmup = 1')
    assert answer_of(path)["verdict"] == "pass"


def test_a_late_frame_of_a_program_that_then_failed_still_counts(study):
    path = study(f"""[ $n = 0 ] && echo '{{"latency_ms": 31}}' && exit 1\n{FAST}""")
    assert answer_of(path)["failed_trials"] == 1
    assert answer_of(path)["best"]["latency_ms"] == 31


def test_measuring_another_way_clears_no_crash(study):
    script = f"[ $n = 1 ] && echo HardFault\n{FAST}"
    assert answer_of(study(script))["verdict"] == "too_close"
    answer = answer_of(study(script, '[workload]\npeak_window = "1 ms"'))
    assert answer["verdict"] == "too_close" and "crash" in codes(answer)


@pytest.mark.parametrize(
    ("once", "verdict"),
    [
        ("true", "pass"),
        ("echo HardFault", "too_close"),
        ("""echo '{"latency_ms": 31}'""", "fail"),
    ],
)
def test_ignoring_a_line_clears_that_line_alone(study, once, verdict):
    script = f"echo watchdog reset tested\n[ $n = 1 ] && {once}\n{FAST}"
    assert answer_of(study(script))["verdict"] != "pass"
    assert answer_of(study(script, 'ignore = "watchdog reset tested"'))["verdict"] == verdict


def test_a_short_trials_allowance_for_unseen_frames_gives_way_to_a_long_one(study):
    # Four frames allow for 2.4 + 1.05 ms, and a hundred for a tenth of that 1.05 ms.
    script = (
        '[ $n = 0 ] && k=1 || k=25\nfor i in $(seq $k); do printf "took %s ms\\n" 1 1 1 2.4; done'
    )
    answer = answer_of(study(script, 'results = "took {inference:ms} ms"\nwarmup = 0'))
    assert answer["verdict"] == "pass"
    assert answer["best"]["details"]["latency_ms"]["high"] == pytest.approx(2.505, abs=0.01)


def test_a_setting_that_is_overwritten_during_the_run_gives_no_figure(study, tmp_path):
    (tmp_path / "governor").write_text("0")
    with pytest.raises(api.BenchError, match="changed from 1 to 9"):
        answer_of(study(f"echo 9 > governor\n{FAST}", 'write.governor = "{a}"'))


def test_a_line_that_is_cut_short_is_not_overlooked(study):
    path = study("echo t=2000us status=ok; echo t=3", 'results = "t={latency} status"')
    assert "unread_lines" in codes(answer_of(path))


@pytest.mark.parametrize(
    ("line", "is_alarm"),
    [
        ("core 0 HardFault", True),
        ("frame 0 deadline missed", True),
        ("deadline missed (0 ms slack)", True),
        ("AllocateTensors() failed", True),
        ("HardFault_Handler", True),
        ("abort() was called at PC 0x400d1234 on core 0", True),
        ("rst:0x8 (TG1WDT_SYS_RESET),boot:0x13 (SPI_FAST_FLASH_BOOT)", True),
        ("Assertion `n > 0' failed.", True),
        ("10 frames dropped", True),
        ("frame 12 overran its period", True),
        ("HardFault with FPU enabled", True),
        ("Invoke failed because the NPU is not initialized", True),
        ("no ack CRC failed", True),
        ("Deadline miss rate: 0.5 %", True),
        ("Deadline miss rate: 0.0 %", False),
        ("0/100 frames dropped", False),
        ("frames dropped (total): 0", False),
        ("no buffer overrun detected", False),
        ("Brownout detector initialized", False),
        ("watchdog timeout set to 5 s", False),
    ],
)
def test_a_fault_is_told_from_a_count_of_none(line, is_alarm):
    assert bool(alarms([line])) == is_alarm


def test_crashes_do_not_excuse_each_other(study):
    path = study(f"[ $n -lt 3 ] && kill -SEGV $$\n{FAST}", values=(1, 2, 3))
    assert answer_of(path)["verdict"] == "fail"
    answer = answer_of(path)
    assert answer["verdict"] == "too_close" and "crash" in codes(answer)


def test_reading_the_output_another_way_clears_no_fault(study):
    script = f"[ $n = 1 ] && echo HardFault\n{FAST}"
    assert "crash" in codes(answer_of(study(script)))
    assert "crash" in codes(answer_of(study(script, "warmup = 0")))


def test_a_build_that_failed_once_condemns_nothing(study, tmp_path):
    path = study(FAST, 'build = "test ! -e typo"')
    assert answer_of(path)["verdict"] == "pass"
    (tmp_path / "typo").touch()
    with suppress(BenchError):
        answer_of(path)
    assert api.best(tmp_path / "run")["verdict"] != "pass"
    (tmp_path / "typo").unlink()
    assert answer_of(path)["verdict"] == "pass"


def test_a_slow_rise_close_to_the_limit_is_followed_over_it(study):
    script = """awk -v n=$n 'BEGIN { print "{\\"latency_ms\\": " 2.976 + 0.0055 * n "}" }'"""
    assert answer_of(study(script, repeats=3))["verdict"] == "fail"


def test_a_simulated_seed_excuses_no_evidence(study, tmp_path):
    (tmp_path / "seed.csv").write_text("a,latency [ms],provenance\n1,2,simulated\n")
    (tmp_path / "data").touch()
    path = study(f"echo $n > data\n{FAST}", 'inputs = ["data"]')
    path.write_text(f'search.start_from = "seed.csv"\n{path.read_text()}')
    assert "sources_changed" in codes(answer_of(path))


def test_a_fault_before_a_kill_is_read_by_a_bench_of_another_name(study, dse, tmp_path):
    path = study(f"[ $n = 1 ] && echo HardFault && sleep 0.5 && kill -KILL $PPID\n{FAST}")
    assert dse("run", path, "--out", "run", "--bench", "left").returncode not in (0, 1)
    assert "crash" in codes(answer_of(path))


@pytest.mark.parametrize("is_finished", [True, False])
def test_another_benchs_corner_goes_stale(study, dse, tmp_path, is_finished):
    path = study(
        """echo "{\\"latency_ms\\": $(cat ms)}" """, '[corners]\ntemperature = ["25 C", "85 C"]'
    )

    def run_at(degrees, ms):
        (tmp_path / "ms").write_text(str(ms))
        place = ["--out", degrees, "--bench", degrees, "--at", f"temperature={degrees}"]
        return dse("run", path, "--storage", f"sqlite:///{tmp_path}/s.db", *place).returncode

    assert [run_at("25C", 2), run_at("85C", 2)] == [1, 0]
    if is_finished:
        assert run_at("25C", 2) == 0
    assert run_at("25C", 2 if is_finished else 2.6) == 1
    assert run_at("85C", 2.8) == 0
