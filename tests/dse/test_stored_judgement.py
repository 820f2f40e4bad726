"""A run that is read back, or judged anew, agrees with the run that would be made afresh."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import dse as api
from dse.judging.budget import Overrides
from dse.results.plan import Record
from dse.store.folder import load_run
from targets.result import Result

STUDIES = Path(__file__).parents[2] / "studies"
TABLE = "n,latency [ms],power over 3 ms [mW],sleep_power [mW]\n1,2,20,0\n"


def test_best_judges_by_the_period_that_run_was_given(dse, tmp_path):
    (tmp_path / "t.csv").write_text(TABLE)
    ran = dse("run", "t.csv", "--period", "10ms", "--average-power", "10mW", "--out", "r", "--json")
    assert json.loads(dse("best", "r", "--json").stdout) | {"measured_now": 0} == json.loads(
        ran.stdout
    )
    assert json.loads(ran.stdout)["best"]["average_power_mw"] == pytest.approx(20 * 3 / 10)
    as_taken = api.best(tmp_path / "r", period="3 ms")["best"]
    assert (as_taken["average_power_mw"], as_taken["provenance"]) == (20, "imported")


def test_a_margin_of_zero_overrides_a_stored_one(tmp_path):
    (tmp_path / "t.csv").write_text(TABLE)
    api.run(tmp_path / "t.csv", out=tmp_path / "r", average_power="21 mW", margin="10 %")
    assert api.best(tmp_path / "r")["verdict"] == "too_close"
    assert api.best(tmp_path / "r", margin="0 %")["verdict"] == "pass"


def test_a_built_winner_is_estimated_again_at_another_period(tmp_path):
    """In the shorter period, the gap is under deep sleep's minimum stay."""
    study = Path(__file__).parent / "store/format-1/estimate.toml"
    api.run(study, out=tmp_path / "long", period="5 ms")
    api.run(study, out=tmp_path / "short", period="2.6 ms")
    run, fresh = load_run(tmp_path / "long"), load_run(tmp_path / "short")
    row = run.verdict.best
    build = Record(run.results.batch.config(row), Result(costs=run.plan.costs), "build")
    moved = replace(run, records=[build]).under(Overrides(period=2.6e-3)).results.result(row)
    assert moved.figures["sleep_power"].value > 10 * run.results.values("sleep_power")[row]
    assert moved.figures == fresh.results.result(row).figures


def test_a_failures_words_make_no_finding(dse, tmp_path):
    said = "import sys; sys.exit('cannot open output directory: no match; drift')"
    (tmp_path / "study.toml").write_text(
        f'space.n = [1]\n[target]\nkind = "command"\nrun = {json.dumps(["{python}", "-c", said])}'
    )
    answer = json.loads(dse("run", "study.toml", "--json").stdout)
    assert (answer["failed_trials"], answer["findings"]) == (1, [])


@pytest.mark.parametrize("name", ["power", "targets", "studies"])
def test_a_file_of_the_users_does_not_hide_our_packages(tmp_path, name):
    (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong one')")
    done = subprocess.run(
        [sys.executable, "-m", "dse", "init", "new"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
