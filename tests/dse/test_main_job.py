"""From a study to a verdict, against the talk of Kalmar and Pavella (PyTorch Conference 2026)."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import dse as api
from benchmarks.truth import true_figures
from dse.space import Space
from dse.store.folder import load_run
from dse.study.file import load_study
from targets.device import load_device
from targets.sim.truth import Silicon

STUDIES = Path(__file__).parents[2] / "studies"
TABLE = STUDIES / "audio-table" / "measurements.csv"


@pytest.fixture
def study(dse, tmp_path):
    """The example study, with some of its text replaced."""

    def write(*changes):
        assert dse("init").returncode == 0
        text = (tmp_path / "study.toml").read_text()
        for old, new in changes:
            assert old in text
            text = text.replace(old, new)
        (tmp_path / "study.toml").write_text(text)
        return "study.toml"

    return write


def test_the_audio_example_passes_within_one_percent_of_the_true_best(dse, study, tmp_path):
    done = dse("run", study(), "--out", "run", "--json")
    answer, run = json.loads(done.stdout), load_run(tmp_path / "run")
    assert (done.returncode, answer["verdict"], answer["provenance"]) == (0, "pass", "simulated")
    assert answer["trials"] < 30 and (tmp_path / "run" / "report.html").is_file()

    again = api.run(tmp_path / "study.toml", out=tmp_path / "run")
    assert len(again) == answer["trials"], "a finished search does not start again"

    silicon = Silicon(run.device, run.plan.costs, run.plan.workload)
    # What is estimated at twice the deadline cannot win: the board strays by 2 %.
    batch = Space(run.plan.knobs).listed
    batch = batch.take(run.estimate.evaluate_all(batch).values("latency") < 6e-3)
    truths = [true_figures(silicon, batch.config(row)) for row in range(len(batch))]
    least = min(truth["average_power"] for truth in truths if truth["latency"] <= 3e-3)
    chosen = true_figures(silicon, run.results.batch.config(run.verdict.best))
    assert chosen["latency"] <= 3e-3 and chosen["average_power"] <= 1.01 * least
    assert dse("best", "run", "--require", "measured").returncode == 1


@pytest.mark.parametrize(
    ("flag", "limit", "status", "mhz"),
    [
        ("--average-power", "25mW", 0, 192),
        ("--active-power", "25mW", 0, 155),
        ("--average-power", "20mW", 1, 192),
    ],
)
def test_the_published_rows(dse, flag, limit, status, mhz):
    done = dse("run", TABLE, "--latency", "3ms", flag, limit, "--json")
    best = json.loads(done.stdout)["best"]
    assert (done.returncode, best["config"], best["provenance"]) == (
        status, {"core_clock_mhz": mhz}, "imported",
    )  # fmt: skip


def test_before_tuning_the_npu_converts_and_still_misses(tmp_path):
    trials = api.run(STUDIES / "audio-untuned", out=tmp_path / "run")
    answer = api.best(tmp_path / "run")
    assert (answer["verdict"], answer["best"]["config"]["layout"]) == ("fail", "npu")
    # Its stage times were typed in from these totals, so this shows only that they add up.
    published = trials.query(
        "core_clock_mhz == 325 and sleep == 'none' and unused_domains == 'off'"
    ).set_index("layout")
    assert published.latency_ms.to_dict() == pytest.approx({"npu": 4.743, "cpu": 6.565})


@pytest.mark.parametrize(("top", "mhz"), [("192 MHz", 192), ("203 MHz", 203)])
def test_tuned_the_best_clock_is_the_top_of_the_voltage_step(dse, study, tmp_path, top, mhz):
    profile = load_device("imxrt700").text.replace('published = "192 MHz"', f'published = "{top}"')
    (tmp_path / "chip.toml").write_text(profile)
    path = study(('kind = "bench"', 'kind = "estimate"'), ('"imxrt700"', '"chip.toml"'))
    answer = json.loads(dse("run", path, "--json").stdout)
    assert (answer["best"]["config"]["core_clock_mhz"], answer["provenance"]) == (mhz, "estimated")
    assert answer["assumed"]


def test_a_port_that_is_not_there_is_a_bench_fault(dse, study, tmp_path):
    absent = (tmp_path / "ttyACM9").as_posix()
    done = dse("run", study(('port = "sim"', f'port = "{absent}"')))
    assert done.returncode == 3 and absent in done.stderr and done.stderr.count("\n") == 1


def test_check_counts_and_proves(dse, study):
    found = json.loads(dse("check", study(), "--json").stdout)
    # 57 clocks and 192 MHz; three stages; layout, weights; sleep; unused domains.
    assert found["configurations"] == 58 * 3**3 * 2 * 2 * 3 * 2
    assert "0 lost" in found["bench"]["samples"] and found["bench"]["marker"].startswith("seen")
    alone = dse("check", "study.toml", "--set", "core_clock=110MHz")
    assert "set core_clock 110000000" in alone.stdout and "simulated" in alone.stdout
    assert dse("check", "study.toml", "--set", "core_clock=111MHz").returncode == 2


def test_init_keeps_the_users_file(dse, tmp_path):
    (tmp_path / "study.toml").write_text("mine")
    assert dse("init").returncode == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("name", sorted(path.parent.name for path in STUDIES.glob("*/study.toml")))
def test_an_example_is_whole_without_the_others(dse, tmp_path, name):
    assert dse("init", "copy", "--example", name).returncode == 0
    text = (tmp_path / "copy" / "study.toml").read_text()
    assert '"../' not in text
    model = load_study(tmp_path / "copy").model
    source = model.source if model else "."
    assert (tmp_path / "copy" / source.partition(":")[0]).exists()


def test_help_imports_nothing_heavy():
    heavy = "{'numpy', 'pydantic', 'optuna', 'pandas', 'torch', 'matplotlib'}"
    code = f"import sys, dse.cli.main; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_a_newcomers_slips_are_named(dse, study, tmp_path):
    dse("run", TABLE, "--out", "run")
    text = (tmp_path / study()).read_text()
    (tmp_path / "blind.toml").write_text(text.partition("[meter]")[0])
    for arguments, said in {
        ("run", "model.py:build"): "is a model",
        ("run", "run"): "is a run",
        ("best", "runn"): "no such folder",
        ("check", "blind.toml"): "average_power needs a [meter]",
    }.items():
        done = dse(*arguments)
        assert done.returncode == 2 and said in done.stderr


def test_the_demo_starts_outside_its_budget_and_tells_how_it_got_in(dse, tmp_path):
    done = dse("run", STUDIES / "demo" / "study.toml", "--out", "run", "--trials", 7)
    run = load_run(tmp_path / "run")
    assert done.returncode == 0 and run.results.values("average_power")[0] > 25e-3
    told = done.stderr.partition("How the search got there")[2].splitlines()
    steps = [line for line in told if line.startswith("  trial")]
    assert steps[0].startswith("  trial 0 ") and "misses" in steps[0] and len(told) < 20
    assert steps[-1].startswith(f"  trial {run.verdict.best} ") and "misses" not in steps[-1]
