"""A pass on RAM rests on a build, here of a table of stages that stands in for a compiler."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import dse as api
from dse.store.folder import load_run
from dse.study import planning
from targets.costs import Cost
from targets.model import Build
from targets.models.sources.stage_model import StageModel
from targets.trial.measuring import Measuring

COMPOSED, BUILT = 8 << 10, 10 << 10


@pytest.fixture
def stored(tmp_path, monkeypatch):
    costs = StageModel.costs

    def holding(found, ram):
        return replace(found, pieces=(*found.pieces, Cost("net", "npu", ram=ram)))

    def compose(self, knobs):
        self.plain = costs(self, knobs)
        return holding(self.plain, COMPOSED)

    monkeypatch.setattr(StageModel, "compiles", True)
    monkeypatch.setattr(StageModel, "costs", compose)
    monkeypatch.setattr(StageModel, "build", lambda m, *_: Build(costs=holding(m.plain, BUILT)))
    return Path(shutil.copytree(Path(__file__).parent / "format-1", tmp_path / "stored"))


def estimated(stored, knob):
    study = stored / "estimate.toml"
    study.write_text(f"{study.read_text()}{knob}\n")
    api.run(study, out=stored / "new", ram="9 KiB")
    return load_run(stored / "new")


def test_a_builds_ram_holds_at_every_clock(stored):
    run = estimated(stored, "")
    assert run.verdict.outcome == "fail" and set(run.results.values("ram")) == {BUILT}
    assert len(run.records) == 1


def test_a_model_that_was_not_built_does_not_pass_when_the_builds_run_out(stored, monkeypatch):
    monkeypatch.setattr(planning, "refuse_unused", lambda *_: None)  # The stand-in has no width.
    run = estimated(stored, f"width = {list(range(13))}")
    assert len(run.records) == 12 and run.verdict.outcome == "too_close"
    assert "not_built" in str(api.best(stored / "new"))
    assert api.best(stored / "new", ram="10 KiB")["verdict"] == "pass"


def test_a_winner_of_format_1_is_built_and_signed_off_anew(stored, monkeypatch):
    monkeypatch.setattr(Measuring, "locate", lambda *_: None)  # A named board would be enough.
    before = load_run(stored / "bench").records
    api.run(stored / "bench.toml", out=stored / "bench", trials=4, bench=before[0].bench)
    run = load_run(stored / "bench")
    assert run.records[: len(before)] == before
    assert run.verdict.outcome == "pass"
    assert run.result(run.verdict.best).figures["ram"].value == BUILT
