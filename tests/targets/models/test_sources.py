"""What users give as a PyTorch model, and how the cache follows it."""

import logging
import subprocess
import sys

import numpy as np
import pytest

from power.errors import BenchError, InputError

pytestmark = pytest.mark.usefixtures("needs_torch")

MODEL = """
import torch
from sizes import WIDTH

print("a model that talks")

def build(fault=""):
    if fault == "crash":
        import os; os.abort()
    model, example = torch.nn.Linear(4, WIDTH), torch.zeros(1, 4)
    if fault == "state":
        model.seen = torch.nn.Buffer(torch.zeros(1, WIDTH))
        model.register_forward_hook(lambda module, _, result: module.seen.add_(result) * 2)
    if fault == "shape":
        return model, example, [torch.zeros(1, 5)]
    if fault == "nan":
        return model, example, [example / 0]
    wrong = {"alone": model, "text": (model, "x"), "misfit": (model, torch.zeros(3))}
    return wrong.get(fault, (model, example))
"""
ON_CPU = {"backend.model": "portable"}


@pytest.fixture
def source(tmp_path):
    (tmp_path / "sizes.py").write_text("WIDTH = 3")
    (tmp_path / "model.py").write_text(MODEL)
    return tmp_path / "model.py"


def macs(model):
    return sum(op.macs for op in model.compile(ON_CPU).program.operators)


def test_the_cache_answers_until_a_file_that_the_model_imports_changes(source, load, caplog):
    caplog.set_level(logging.INFO, "targets.models")
    first = load(source, function="build")
    assert macs(first) == 12
    assert first.compile(ON_CPU).warnings[0].code == "weak_sqnr_check"
    assert "lowering model.py" in caplog.text
    caplog.clear()
    again = load(source, function="build")
    assert macs(again) == 12
    assert again.conditions() == first.conditions()
    assert not caplog.text

    source.with_name("sizes.py").write_text("WIDTH = 5")
    changed = load(source, function="build")
    assert macs(changed) == 20
    assert changed.conditions() != first.conditions()
    changed.compile(ON_CPU).file.unlink()
    assert changed.compile(ON_CPU).file.is_file()


def test_each_fault_of_a_model_gets_one_message(source, load):
    model = load(source, function="build")
    for fault, message in {
        "alone": "expected a model with inputs",
        "text": "every input of the model must be a tensor",
        "misfit": "cannot load and export it",
        "shape": "has shapes [[1, 5]], not [[1, 4]]",
        "nan": "has a NaN",
        "state": "pass that state as an input and an output",
    }.items():
        failure = model.compile(ON_CPU | {"fault": fault}).failure
        assert failure.code == "build_failed" and message in failure
    with pytest.raises(BenchError, match="the compiler crashed"):
        model.compile(ON_CPU | {"fault": "crash"})


def test_a_pt2_with_calibration_data(tmp_path, load):
    save = (
        "import torch; program = torch.export.export(torch.nn.Linear(4, 3), (torch.zeros(1, 4),));"
        "torch.export.save(program, 'model.pt2')"
    )
    subprocess.run([sys.executable, "-c", save], cwd=tmp_path, check=True)
    np.save(tmp_path / "inputs.npy", np.random.default_rng(0).normal(0, 50, (6, 4)))
    compiled = load(tmp_path / "model.pt2", calibration="inputs.npy").compile(
        {"backend.model": "cmsis_nn"}
    )
    assert (compiled.failure, compiled.warnings) == (None, ())
    assert 30 < compiled.sqnr_db < 60


def test_a_misspelt_function(source, load):
    with pytest.raises(InputError, match="no function biuld; did you mean build"):
        load(source, function="biuld").knobs()


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("model.py", {}, "name the function that builds the model, like model.py:build"),
        ("model.onnx", {}, "a .onnx file cannot be compiled here"),
        ("model.pte", {"stages": ["a"]}, "model.stages: only a PyTorch model"),
        ("model.pt2", {"calibration": "gone.npy"}, "gone.npy: no such file"),
        ("model.pte", {}, "is not an ExecuTorch program"),
    ],
)
def test_a_source_that_cannot_work_is_refused_at_once(tmp_path, load, name, settings, message):
    (tmp_path / name).touch()
    with pytest.raises(InputError, match=message):
        load(tmp_path / name, **settings)


def test_a_cache_that_cannot_be_written(source, load, monkeypatch):
    monkeypatch.setenv("DSE_CACHE", str(source))
    with pytest.raises(BenchError, match="set DSE_CACHE to a writable folder"):
        load(source, function="build").knobs()
