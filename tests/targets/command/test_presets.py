"""Output in the form that each tool's source prints, and IREE's real tool."""

import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from power.errors import InputError, MeasurementError
from power.settings import read_section
from targets.command.presets.etdump import read_etdump
from targets.command.reading import read_output
from targets.command.settings import CommandSettings
from targets.trial.report import drift_of

TIMES = """\
INFO: count=120 first=9100 curr=3160 min=3100 max=9100 avg=3300.5 std=500

INFO: count=300 first=3180 curr=3165 min=3120 max=3400 avg=3170.25 std=21 p5=3130 median=3168 p95=3200
INFO: Inference timings in us: Init: 51000, First inference: 9100, Warmup (avg): 3300.5, Inference (avg): 3170.25
Timings (microseconds): count=300 first=10 curr=10 min=9 max=99999 avg=10 std=1
"""  # noqa: E501
XNNPACK = "VERBOSE: Replacing 6 out of 7 node(s) with delegate (TfLiteXNNPackDelegate) node\n"
APPLIED = "INFO: Explicitly applied EXTERNAL delegate, and the model graph will be {} executed\n"
EXTERNAL = ["benchmark_model", "--external_delegate_path=/usr/lib/libteflon.so"]


def read(output, command=(), dump=None, **settings):
    settings = read_section(CommandSettings, {"run": "x", **settings}, "")
    return read_output(output, settings, {}, command, dump)


def timing(printed):
    found = printed.report.latency
    return pytest.approx((found.mean, found.worst, found.frames))


def test_benchmark_models_times_are_not_the_warm_ups():
    printed = read(TIMES, preset="tflite")
    assert timing(printed) == (3170.25e-6, 3400e-6, 300)
    assert printed.busy == pytest.approx(120 * 3300.5e-6 + 300 * 3170.25e-6)
    assert printed.report.notices == ()


def test_benchmark_model_with_one_slow_run():
    output = "count=1 curr=2500000\nInference timings in us: Init: 1, Inference (avg): 2.5e+06"
    assert timing(read(output, preset="tflite")) == (2.5, 2.5, 1)


def test_benchmark_model_on_a_chip_that_heats():
    output = TIMES.replace("curr=3165", "curr=3990").replace(
        "avg=3170.25 std=21", "avg=3600 std=230"
    )
    assert read(output, preset="tflite").report.notices[0].code == "drift"


@pytest.mark.parametrize(
    ("said", "counts"),
    [
        (
            "NeutronDelegate delegate: 22 nodes delegated out of 88 nodes with 3 partitions.",
            (22, 88),
        ),
        ("NeutronDelegate delegate: 0 nodes delegated out of 31 nodes with 0 partitions.", (0, 31)),
        ("Replacing 27 out of 31 node(s) with delegate (Teflon Delegate) node", (27, 31)),
        ("  0 CONV   v1  supported   in: 1(u8)\n  1 SOFTMAX v1  unsupported in: 2(u8)", (1, 2)),
        ("Though EXTERNAL delegate is applied, the model graph will not be executed", (0, None)),
        ("ERROR: the library could not be loaded", (0, None)),
        (APPLIED.format("completely"), (None, None)),
        (APPLIED.format("partially"), (None, None)),
    ],
)
def test_what_an_external_delegate_took(said, counts):
    values = read(f"{said}\n{XNNPACK}{TIMES}", EXTERNAL, preset="tflite").report.values
    values = {name: count for name, [count] in values.items()}
    assert (values.get("metrics.delegated"), values.get("metrics.operators")) == counts


def test_one_node_of_a_converted_model_is_not_one_operator():
    said = "INFO: NeutronDelegate delegate: 1 nodes delegated out of 33 nodes with 1 partitions.\n"
    values = read(said + TIMES, EXTERNAL, preset="tflite").report.values
    values = {name: count for name, [count] in values.items()}
    assert values == {"metrics.partitions": 1, "metrics.cpu_nodes": 32}


def test_xnnpack_is_the_cpu():
    assert read(XNNPACK + TIMES, preset="tflite").report.values == {}


TOTAL = "I 00:00:00.1 executorch:executor_runner.cpp:789] Model executed successfully 3 time(s) in 15.0 ms.\n"  # noqa: E501


def test_executor_runner_with_and_without_each_iterations_time():
    assert timing(read(TOTAL, preset="executorch")) == (5e-3, None, 3)
    each = "".join(f"I] Iteration {n} of 3: {t:f} ms\n" for n, t in ((1, 10), (2, 2), (3, 3)))
    output = "OutputX 0: tensor(sizes=[1, 3], [\n  0.5, -1., ...,\n  2.25])\n"
    printed = read(each + TOTAL + output, preset="executorch")
    assert timing(printed) == (2.5e-3, 3e-3, 2)
    assert printed.report.output == "0.5 -1. 2.25"


@pytest.fixture(scope="module")
def etdump(missing):
    """Written by ExecuTorch's own serializer: a cold run and two warm ones, in nanoseconds."""
    try:
        from executorch.devtools.etdump import schema_flatcc as schema
        from executorch.devtools.etdump.serialize import serialize_to_etdump_flatcc
    except ImportError:
        missing("executorch is not installed")

    def run(name, *events):
        profiled = (
            schema.ProfileEvent(name, 0, at, -1, None, None, 1000, 1000 + ticks)
            for name, at, ticks in events
        )
        return schema.RunData(name, -1, [], [schema.Event(one, None, None) for one in profiled])

    def execute(scale):
        calls = [
            ("Convolution (NHWC, F32)", 0, 900), ("DELEGATE_CALL", 0, 1000),
            ("native_call_add.out", 1, 190), ("OPERATOR_CALL", 1, 200),
            ("DELEGATE_CALL", 2, 500), ("Method::execute", -1, 1800),
        ]  # fmt: skip
        return run("Execute", *((name, at, scale * ticks) for name, at, ticks in calls))

    runs = [run("Default", ("Method::init", -1, 99999)), execute(9), execute(1), execute(3)]
    return serialize_to_etdump_flatcc(schema.ETDumpFlatCC(0, runs))


def parts(printed):
    return {name: round(t.mean * 1e9) for name, t in printed.report.times.items() if "." in name}


def test_stage_times_from_an_etdump(etdump):
    settings = {"preset": "executorch", "etdump": "model.etdump"}
    printed = read("", dump=struct.pack("<I", len(etdump)) + etdump, **settings)
    assert timing(printed) == (3600e-9, 5400e-9, 2)
    assert parts(printed) == {"time.delegate_1": 2000, "time.cpu_add": 400, "time.delegate_2": 1000}
    named = read("", dump=etdump, stages={"encoder": 0, "decoder": 2}, **settings)
    assert parts(named) == {"time.encoder": 2400, "time.decoder": 1000}


@given(st.data())
def test_a_damaged_etdump_is_read_or_refused(etdump, data):
    at = data.draw(st.integers(0, len(etdump) - 4))
    damaged = etdump[:at] + data.draw(st.binary(min_size=4, max_size=4)) + etdump[at + 4 :]
    try:
        assert sum(map(len, read_etdump(damaged))) <= len(etdump)
    except MeasurementError as error:
        assert "ETDump" in str(error)


@pytest.mark.parametrize("form", ["console", "json"])
def test_the_real_iree_benchmark_module(tmp_path, missing, form):
    tools = [
        shutil.which(n, path=Path(sys.executable).parent)
        for n in ("iree-compile", "iree-benchmark-module")
    ]
    if None in tools:
        missing("IREE's Python packages are not installed")
    (tmp_path / "m.mlir").write_text(
        "func.func @main(%a: tensor<4096xf32>) -> tensor<4096xf32> {\n"
        "  %r = arith.mulf %a, %a : tensor<4096xf32>\n  return %r : tensor<4096xf32>\n}\n"
    )
    target = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=vmvx"]
    subprocess.run([tools[0], "m.mlir", *target, "-o", "m.vmfb"], cwd=tmp_path, check=True)
    flags = "--module=m.vmfb --function=main --input=4096xf32=2 --device=local-sync"
    flags += f" --benchmark_repetitions=5 --benchmark_min_time=1x --benchmark_format={form}"
    output = subprocess.run(
        [tools[1], *flags.split()], cwd=tmp_path, check=True, text=True,
        stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
    ).stdout  # fmt: skip
    latency = read(output, preset="iree").report.latency
    assert latency.frames == 4
    assert 0 < latency.mean <= latency.worst < 10


def test_irees_repetitions_of_many_iterations_give_only_a_mean():
    rows = [("", 9, 10), ("", 2, 100), ("", 4, 50), ("_mean", 5, 3), ("_stddev", 1, 3)]
    output = "".join(
        f"BM_f/process_time/real_time{s}  {t}.00 ms  0.3 ms  {n}\n" for s, t, n in rows
    )
    assert timing(read(output, preset="iree")) == (400e-3 / 150, None, 150)
    with pytest.raises(MeasurementError, match="choose one with --function"):
        read(output + output.replace("BM_f", "BM_g"), preset="iree")


def test_patterns():
    output = "load 80 ms\n" + "".join(f"\x1b[32mrun took {t} us\x1b[0m\n" for t in (900, 200, 400))
    printed = read(
        output + "top1 0.9", results=["took {inference:us}", "top1 {metrics.top1}"], warmup=1
    )
    assert timing(printed) == (300e-6, 400e-6, 2)
    assert printed.report.values == {"metrics.top1": [0.9]}


def test_json_by_path_and_by_our_own_keys():
    output = '[INFO] starting\n{\n "runs": [{"t": 1}, {"t": 3}],\n "top": [0.5, 2]\n}\ndone'
    printed = read(output, json={"inference": "runs.t [ms]", "output": "top"})
    assert (timing(printed), printed.report.output) == ((2e-3, 3e-3, 2), "[0.5, 2]")
    lines = '{"latency_us": 10}\n{"latency_us": 30, "ram_kib": 2, "metrics": {"pesq": 3}}'
    assert timing(read(lines)) == (20e-6, 30e-6, 2)
    assert read(lines).report.values == {"ram": [2048], "metrics.pesq": [3]}
    with pytest.raises(InputError, match="add the unit"):
        read("", json={"latency": "runs.t"})


@pytest.mark.parametrize(
    "output",
    ["", "ok", *(f'{{"latency_ms": {x}}}' for x in ("0", "-1", "NaN", "true", "[]", '"x"'))],
)
@pytest.mark.parametrize("preset", [None, "tflite", "executorch", "iree"])
def test_no_time_is_made_up(output, preset):
    with pytest.raises(MeasurementError):
        read(output, preset=preset)


def test_drift_is_told_from_noise():
    noise = np.random.default_rng(0).lognormal(0, 0.05, (200, 50))
    assert not any(map(drift_of, noise))
    assert all(map(drift_of, noise * np.linspace(1, 1.4, 50)))
    # A step has levelled off. Where scatter hides that, the next sign-off shows it.
    assert np.mean([bool(drift_of(row)) for row in noise * np.repeat([1, 1.5], [15, 35])]) < 0.2
    assert not drift_of([9, 3, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1])
