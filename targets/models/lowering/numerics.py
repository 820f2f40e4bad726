"""Runs a lowered program on the host, and compares it with the float model."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Interpreter, Node

from targets.models.lowering.source import Sample
from targets.models.lowering.stitch import Stitched, is_delegate, kernel_name
from targets.models.request import NpuLowering

EXACT_DB = 140.0
"""This stands for no error at all: float32 resolves no more."""


class _Runtime(Interpreter):
    def __init__(self, stitched: Stitched, npu: NpuLowering) -> None:
        super().__init__(stitched.module())
        self._npu = npu

    def run_node(self, node: Node) -> Any:
        if is_delegate(node):
            (lowered, *inputs), _ = self.fetch_args_kwargs_from_env(node)
            if (outputs := self._npu.run(lowered, inputs, node.meta["val"])) is not None:
                return outputs
        if kernel_name(node).startswith("cadence::"):
            return laid_out(self._cadence(node), node.meta.get("val"))
        # The runtime lays each tensor out as the program says, whatever torch would do here.
        return laid_out(super().run_node(node), node.meta.get("val"))

    def _cadence(self, node: Node) -> Any:
        """The C++ kernels divide -out_multiplier by 1 << 31, which is negative there.

        The Python references copy that expression, and so flip every result's sign.
        """
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        kernel: Any = node.target
        names = (argument.name for argument in kernel._schema.arguments)
        given = dict(zip(names, args, strict=False)) | kwargs
        if "out_multiplier" in given:
            given["out_multiplier"] = -given["out_multiplier"]
        return kernel._op(**given)


def laid_out(value: Any, like: Any) -> Any:
    if not isinstance(value, torch.Tensor) or not isinstance(like, torch.Tensor):
        return value
    return torch.empty_permuted(like.shape, like.dim_order(), dtype=value.dtype).copy_(value)


def sqnr_db(
    stitched: Stitched, samples: Sequence[Sample], expected: Sequence[Sample], npu: NpuLowering
) -> float:
    """Return the signal to quantization noise ratio of the worst output, over all samples."""
    runtime = _Runtime(stitched, npu)
    found = [runtime.run(*stitched.constants.values(), *sample) for sample in samples]
    worst = EXACT_DB
    outputs = list(zip(zip(*expected, strict=True), zip(*found, strict=True), strict=True))
    # An index, such as an argmax, can flip on the smallest error.
    for wanted, got in [pair for pair in outputs if pair[0][0].is_floating_point()] or outputs:
        reference = torch.stack(wanted).double()
        noise = float((torch.stack(got).double() - reference).square().sum())
        if noise != 0:
            ratio = float(reference.square().sum()) / noise
            worst = min(worst, 10 * math.log10(ratio) if ratio > 0 else -EXACT_DB)
    return worst
