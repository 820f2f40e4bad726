"""The worker's two tasks: outline a model, and lower it and check it against the float model."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from executorch.exir import EdgeProgramManager, ExecutorchBackendConfig
from torch.fx import Interpreter, Node
from torch.utils import _pytree as pytree

from targets.models.cache import watching_files
from targets.models.lowering import backends
from targets.models.lowering.listing import list_operators
from targets.models.lowering.source import Sample, load
from targets.models.lowering.stages import cut, edges_between, mark_stages
from targets.models.lowering.stitch import (
    Part,
    Stitched,
    arranged,
    is_delegate,
    kernel_name,
    move_quantizing,
    quantize_io,
)
from targets.models.program import Program, weight_bytes
from targets.models.request import PTE, NpuLowering, Outline, Request, Source, is_channels_last

EXACT_DB = 140.0
"""This stands for no error at all: float32 resolves no more."""
CHECKED_SAMPLES = 4
_KEPT_MODELS = 4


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


def _worst_sqnr_db(expected: Sequence[Sample], found: Sequence[Sample]) -> float:
    """Return the signal to quantization noise ratio of the worst output, over all samples."""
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


class _FloatModel:
    """One float model, with the parts of it that have been lowered so far."""

    def __init__(self, source: Source) -> None:
        with watching_files():
            self.loaded = load(source)
        self.stages = mark_stages(self.loaded.graph, source.stages)
        self._parts: dict[object, Part] = {}

    def values(self, nodes: list[Node], count: int | None = None) -> list[Sample]:
        """Compute the float model's tensors at these nodes, for each sample."""
        found = []
        for sample in self.loaded.samples[:count]:
            interpreter = Interpreter(self.loaded.graph, garbage_collect_values=False)
            with torch.no_grad():
                interpreter.run(*(t.clone() for t in sample), enable_io_processing=False)
            found.append(tuple(interpreter.env[node] for node in nodes))
        return found

    def stitched(self, request: Request, npu_as: str) -> Stitched:
        """Lower each run of stages that share a backend, those on the NPU as `npu_as`."""
        parts = []
        for backend, run in groupby(self.stages, request.backends.__getitem__):
            last = is_channels_last(backend, request.layout)
            parts.append(self._part([*run], npu_as if backend == "npu" else backend, last, request))
        example = self.loaded.samples[0]
        return Stitched(self.loaded.graph, parts, example, request.layout == "channels_last")

    def sqnr_db(self, stitched: Stitched, npu: NpuLowering) -> float:
        results = pytree.tree_leaves(self.loaded.graph.graph.output_node().args)
        runtime, samples = _Runtime(stitched, npu), self.loaded.samples[:CHECKED_SAMPLES]
        found = [runtime.run(*stitched.constants.values(), *sample) for sample in samples]
        return _worst_sqnr_db(self.values(results, CHECKED_SAMPLES), found)

    def _part(self, names: list[str], backend: str, channels_last: bool, request: Request) -> Part:
        key = (*names, backend, channels_last)
        if key not in self._parts:
            nodes = [node for name in names for node in self.stages[name]]
            piece = cut(self.loaded.graph, nodes, channels_last)
            samples = [
                tuple(arranged(tensor, channels_last) for tensor in sample)
                for sample in self.values(piece.inputs)
            ]
            if backend == "npu":
                lowered = request.npu_lowering().lower(piece.module, samples)
            else:
                lowered = getattr(backends, backend)(piece.module, samples, request.cpu)
            self._parts[key] = piece, lowered
        return self._parts[key]


_model = lru_cache(_KEPT_MODELS)(_FloatModel)


def outline(source: Source, folder: Path) -> Outline:
    model = _model(source)
    return Outline(model.loaded.parameters, *edges_between(model.stages), model.loaded.warnings)


def lower(request: Request, folder: Path) -> Program:
    """Stages on an NPU that has no lowering stay in float, and their SQNR is simulated."""
    model, npu = _model(request.source), request.npu_lowering()
    simulated = request.is_simulated
    stitched = model.stitched(request, "portable" if simulated else "npu")
    move_quantizing(stitched, request.io)
    sqnr = model.sqnr_db(model.stitched(request, "simulated_int8") if simulated else stitched, npu)
    scales = quantize_io(stitched) if request.quantized_io else {}
    operators = list_operators(stitched, request.backends)
    graphs = tuple(npu.keep_graphs(stitched.delegates, operators, folder))
    delegated = sum(graph.weights for graph in graphs)
    manager = EdgeProgramManager(stitched.program(), scales or None, backends.UNCHECKED)
    built = manager.to_executorch(ExecutorchBackendConfig(extract_delegate_segments=False))
    plans = built.executorch_program.execution_plan
    plan = next(plan for plan in plans if plan.name == "forward")
    outside = [op for op in operators if op.backend != "npu" or not graphs]
    if not simulated:
        (folder / PTE).write_bytes(built.buffer)
    return Program(
        edges_between(model.stages)[0],
        tuple(operators),
        arena=sum(plan.non_const_buffer_sizes),
        overhead=max(len(built.buffer) - delegated - weight_bytes(outside), 0),
        graphs=graphs,
        kernels=tuple(f"{op.name}.{op.overload}".rstrip(".") for op in plan.operators),
        notes=npu.notes,
        sqnr_db=sqnr,
    )
