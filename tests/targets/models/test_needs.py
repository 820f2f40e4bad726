"""What a finished file needs of its firmware: an instruction set, and the NPU's cache."""

import json
import random

import pytest

from targets.bundle.contents import contents
from targets.bundle.manifest import Manifest
from targets.models.formats.cmsis_nn import fails_with_helium, suited
from targets.models.formats.tflite import read_tflite


@pytest.mark.parametrize("kernel", ["conv2d", "depthwise_conv2d"])
def test_scratch_tells_instruction_sets_apart_exactly_where_cmsis_nn_does(needs_torch, kernel):
    from executorch.backends.cortex_m.library import cmsis_nn

    backends = cmsis_nn.Backend
    sets = {"helium": backends.MVE, "dsp": backends.DSP, "plain": backends.SCALAR}
    pick = random.Random(0).choice
    for _ in range(2000):
        channels, rows, columns = pick([1, 3, 4, 8, 16]), pick([1, 1, 9]), pick([5, 8, 17])
        tall, wide, stride = min(rows, pick([1, 3])), pick([1, 2, 3, 5]), pick([1, 2])
        padding, filters = (0, pick(range(wide))), channels * pick([1, 1, 2])
        out = ((rows - tall) // stride + 1, (columns + 2 * padding[1] - wide) // stride + 1)
        given = {
            "input_nhwc": [1, rows, columns, channels],
            "filter_nhwc": [filters, tall, wide, channels if kernel == "conv2d" else 1],
            "output_nhwc": [1, *out, filters],
            "padding_hw": padding,
            "stride_hw": [stride, stride],
            "dilation_hw": [1, 1],
        }
        size_of, weights = cmsis_nn.convolve_wrapper_buffer_size, tuple(given["filter_nhwc"])
        if kernel != "conv2d":
            size_of, weights = cmsis_nn.depthwise_conv_wrapper_buffer_size, (1, tall, wide, filters)
            given["ch_mult"] = filters // channels
        sizes = {name: size_of(on, cmsis_nn.DataType.A8W8, **given) for name, on in sets.items()}
        first = [(1, channels, rows, columns), weights, None, (stride, stride), padding, (1, 1)]
        for size in sizes.values():
            arguments = [*first, (size,), *[(1, filters, *out)] * 2]
            right = {name for name in sizes if sizes[name] == size}
            assert suited(f"cortex_m::quantized_{kernel}", arguments) == right, given


@pytest.mark.parametrize(
    ("channels", "rows", "columns", "stride", "fails"),
    [(32, 1, 64, 2, True), (32, 1, 65, 2, False), (32, 1, 64, 1, False), (32, 2, 64, 2, False),
     (1, 1, 64, 2, False)],
)  # fmt: skip
def test_a_row_with_unread_padding_cannot_run_with_helium(channels, rows, columns, stride, fails):
    """By CMSIS-NN's checks. The first is the denoiser's, which failed on an emulated M55."""
    output = (1, 8, rows, (columns - 1) // stride + 1)
    first = [(1, channels, rows, columns), (8, 1, 3, channels), None, (1, stride), (0, 1), (1, 1)]
    assert fails_with_helium("cortex_m::quantized_conv2d", [*first, output, output]) == fails


def test_the_cache_is_a_setting_that_a_finished_file_must_fit(write_tflite, load, tmp_path):
    source, place = write_tflite("CONV_2D", "CONV_2D"), {"weights": "dram", "arena": "dram"}
    ram = {}
    for size in (384, 64):
        keys = {"npu_cache": "64 KiB"} if size == 64 else {}
        model = load(source, "ethos-u65-256", **keys)
        assert f"arena_cache_size={size * 1024}\n" in model.npu.options(place)
        assert ("model.npu_cache" in model.conditions()) == bool(keys)
        build = model.build(place, tmp_path / str(size))
        index = json.loads(contents(build.file, "", {})["bundle.json"])
        assert index["operators"] == ["ethos-u"] and index["arenas"]["cache_bytes"] == size * 1024
        ram[size] = sum(piece.ram for piece in build.costs.pieces)
    assert ram[384] - ram[64] == pytest.approx((384 - 64) * 1024)
    assert load(build.file, "ethos-u65-256").build(place, tmp_path).failure is None
    small = load(build.file, "ethos-u65-256", npu_cache="1 KiB")
    assert "over model.npu_cache" in small.build(place, tmp_path).failure.text


def test_a_u85s_chained_operations_are_not_taken_for_its_cache(shared_data, load, tmp_path):
    model = load(shared_data / "models" / "mlperf_kws_int8.tflite", "ethos-u85-256")
    for arena in ("sram", "dram"):
        build = model.build({"weights": "dram", "arena": arena}, tmp_path)
        cache, arenas = read_tflite(build.file).cache, Manifest.load(build.file).arenas
        assert bool(cache) == (arena == "dram")
        assert arenas.planned_bytes + arenas.scratch_bytes >= cache  # It is a tensor in the plan.


@pytest.mark.parametrize(
    ("name", "used"),
    [
        ("mlperf_ad_int8", 3984),
        ("mlperf_ic_int8", 55984),
        ("mlperf_kws_int8", 24272),
        ("micro_wake_word_okay_nabu", 23424),
        ("tflm_dtln_noise_suppression", 5840),
    ],
)
def test_a_tflites_arena_covers_what_tflite_micro_reported(shared_data, load, tmp_path, name, used):
    model = load(shared_data / "models" / f"{name}.tflite")
    build = model.build({"backend.model": "cmsis_nn"}, tmp_path)
    files = contents(build.file, "", {})
    assert used <= sum(json.loads(files["bundle.json"])["arenas"].values()) < 4 * used
    assert "dse_runner.cpp" not in files and files["model.tflite"] == build.file.read_bytes()
