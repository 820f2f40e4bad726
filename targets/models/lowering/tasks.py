"""The worker's two tasks: outline a model, and lower it for one assignment of backends."""

from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from executorch.exir import EdgeProgramManager, ExecutorchBackendConfig
from torch.export import ExportedProgram
from torch.fx import Interpreter, Node
from torch.utils import _pytree as pytree

from targets.models import neutron
from targets.models.formats.command_stream import vela_blocks
from targets.models.lowering import backends
from targets.models.lowering.io_kernels import move_quantizing, quantize_io
from targets.models.lowering.listing import list_operators
from targets.models.lowering.numerics import sqnr_db
from targets.models.lowering.source import Sample, load
from targets.models.lowering.stages import Cut, cut, links_between, mark_stages
from targets.models.lowering.stitch import Part, Stitched, arranged
from targets.models.program import NpuGraph, Operator, Program, weight_bytes
from targets.models.request import PTE, Lowered, Outline, Request, Source, is_channels_last
from targets.models.worker import watching_files

CHECKED_SAMPLES = 4
_KEPT_MODELS = 4
_ETHOS_U = "EthosUBackend"


class _Model:
    """One float model, with the parts of it that have been lowered so far."""

    def __init__(self, source: Source) -> None:
        self.source = source
        with watching_files():
            self.loaded = load(source)
        self.stages = mark_stages(self.loaded.graph, source.stages)
        self._parts: dict[object, Part] = {}

    def values(self, nodes: list[Node], count: int | None = None) -> list[Sample]:
        """The float model's tensors at these nodes, for each sample."""
        found = []
        for sample in self.loaded.samples[:count]:
            interpreter = Interpreter(self.loaded.graph, garbage_collect_values=False)
            with torch.no_grad():
                interpreter.run(*(t.clone() for t in sample), enable_io_processing=False)
            found.append(tuple(interpreter.env[node] for node in nodes))
        return found

    def stitched(self, request: Request, npu_as: str) -> Stitched:
        """Lowers each run of stages that share a backend, those on the NPU as `npu_as`."""
        parts = []
        for backend, run in groupby(self.stages, request.backends.__getitem__):
            last = is_channels_last(backend, request.layout)
            parts.append(self._part([*run], npu_as if backend == "npu" else backend, last, request))
        example = self.loaded.samples[0]
        return Stitched(self.loaded.graph, parts, example, request.layout == "channels_last")

    def sqnr_db(self, stitched: Stitched) -> float:
        results = pytree.tree_leaves(self.loaded.graph.graph.output_node().args)
        samples = self.loaded.samples[:CHECKED_SAMPLES]
        return sqnr_db(stitched, samples, self.values(results, CHECKED_SAMPLES))

    def _part(self, names: list[str], backend: str, channels_last: bool, request: Request) -> Part:
        key = (*names, backend, channels_last)
        if key not in self._parts:
            nodes = [node for name in names for node in self.stages[name]]
            piece = cut(self.loaded.graph, nodes, channels_last)
            samples = [
                tuple(arranged(tensor, channels_last) for tensor in sample)
                for sample in self.values(piece.inputs)
            ]
            self._parts[key] = Part(piece, _lower_part(piece, samples, backend, request))
        return self._parts[key]


_recent: list[_Model] = []


def _model(source: Source) -> _Model:
    model = next((model for model in _recent if model.source == source), None) or _Model(source)
    _recent[:] = [model, *(other for other in _recent if other is not model)][:_KEPT_MODELS]
    return model


def outline(source: Source, folder: Path) -> Outline:
    model = _model(source)
    return Outline(model.loaded.parameters, *links_between(model.stages), model.loaded.warnings)


def lower(request: Request, folder: Path) -> Lowered:
    model = _model(request.source)
    on_paper = neutron.on_paper(request.npu)
    stitched = model.stitched(request, "portable" if on_paper else "npu")
    move_quantizing(stitched, request.io)
    sqnr = model.sqnr_db(model.stitched(request, "simulated_int8") if on_paper else stitched)
    scales = quantize_io(stitched) if request.quantized_io else {}
    operators = list_operators(stitched, request.backends)
    graphs = _place_graphs(stitched, operators, request.vela_ini, folder)
    delegated = sum(map(_npu_weights, stitched.delegates.values()))
    manager = EdgeProgramManager(stitched.program(), scales or None, backends.UNCHECKED)
    built = manager.to_executorch(ExecutorchBackendConfig(extract_delegate_segments=False))
    plans = built.executorch_program.execution_plan
    plan = next(plan for plan in plans if plan.name == "forward")
    outside = [op for op in operators if op.backend != "npu" or not graphs]
    program = Program(
        links_between(model.stages)[0],
        tuple(operators),
        arena=sum(plan.non_const_buffer_sizes),
        overhead=max(len(built.buffer) - delegated - weight_bytes(outside), 0),
        graphs=graphs,
        kernels=tuple(f"{op.name}.{op.overload}".rstrip(".") for op in plan.operators),
    )
    if on_paper:
        return Lowered(neutron.partition_float(program, request), sqnr)
    (folder / PTE).write_bytes(built.buffer)
    if request.npu.startswith("neutron"):
        program = replace(program, notes=(neutron.WITH_SDK,))
    return Lowered(program, sqnr)


def _npu_weights(lowered: Any) -> int:
    """The bytes that Vela counts. Its commands are not among them."""
    if lowered.backend_id != _ETHOS_U:
        return 0
    return len(vela_blocks(memoryview(lowered.processed_bytes))["weight_data"])


def _lower_part(
    piece: Cut, samples: list[Sample], backend: str, request: Request
) -> ExportedProgram:
    if backend == "npu" and request.npu.startswith("ethos-u"):
        from targets.models.lowering import ethos_u

        return ethos_u.lower(piece.module, samples, request.npu, request.vela_ini)
    name = "neutron" if backend == "npu" else backend
    return backends.BY_NAME[name](piece.module, samples, request.cpu)


def _place_graphs(
    stitched: Stitched, operators: list[Operator], ini: str, folder: Path
) -> tuple[NpuGraph, ...]:
    """Compiles each Ethos-U partition for the memories asked for, and keeps its graph."""
    graphs = []
    for index, (name, lowered) in enumerate(stitched.delegates.items()):
        if lowered.backend_id == _ETHOS_U:
            from targets.models.lowering import ethos_u

            stitched.delegates[name] = ethos_u.placed(lowered, ini)
            tosa = ethos_u.PARTITIONS[lowered.processed_bytes].tosa
            inside = [op for op in operators if op.partition == index] or operators
            file = folder / f"partition{index}.tosa"
            file.write_bytes(tosa)
            graphs.append(NpuGraph(file.name, inside[0].stage, ethos_u.layer_stages(tosa)))
    return tuple(graphs)
