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
from targets.models.lowering import backends
from targets.models.lowering.io_kernels import move_quantizing, quantize_io
from targets.models.lowering.listing import list_operators
from targets.models.lowering.numerics import sqnr_db
from targets.models.lowering.source import Sample, load
from targets.models.lowering.stages import Cut, cut, describe, links_between, mark_stages
from targets.models.lowering.stitch import Part, Stitched, arranged
from targets.models.program import NpuGraph, Operator, Program, weight_bytes
from targets.models.request import PTE, Lowered, Outline, Request, Source, is_channels_last
from targets.models.worker import watching_files

CHECKED_SAMPLES = 4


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
                interpreter.run(*sample, enable_io_processing=False)
            found.append(tuple(interpreter.env[node] for node in nodes))
        return found

    def part(self, names: list[str], request: Request) -> Part:
        backend = request.backends[names[0]]
        channels_last = is_channels_last(backend, request.layout)
        key = (*names, backend, channels_last, request.vela_ini if backend == "npu" else "")
        if key not in self._parts:
            piece = cut(self.loaded.graph, [node for name in names for node in self.stages[name]])
            samples = [
                tuple(arranged(tensor, channels_last) for tensor in sample)
                for sample in self.values(piece.inputs)
            ]
            self._parts[key] = Part(piece, _lower_part(piece, samples, backend, request))
        return self._parts[key]


_latest: list[_Model] = []


def _model(source: Source) -> _Model:
    if not _latest or _latest[0].source != source:
        _latest[:] = [_Model(source)]
    return _latest[0]


def outline(source: Source, folder: Path) -> Outline:
    model = _model(source)
    graph = model.loaded.graph.graph
    stages, links = links_between(model.stages)
    ends = [*graph.find_nodes(op="placeholder"), *graph.output_node().all_input_nodes]
    tensors = [*(link.tensor for link in links), *(describe("", n.meta["val"]) for n in ends)]
    has_layout = any(tensor.has_layout for tensor in tensors)
    return Outline(model.loaded.parameters, stages, links, has_layout, model.loaded.warnings)


def lower(request: Request, folder: Path) -> Lowered:
    model = _model(request.source)
    whole, samples = model.loaded.graph, model.loaded.samples
    runs = groupby(model.stages, request.backends.__getitem__)
    parts = [model.part(list(names), request) for _, names in runs]
    stitched = Stitched(whole, parts, samples[0], request.layout == "channels_last")
    on_paper = request.npu.startswith("neutron") and not neutron.has_sdk()
    sqnr = None
    if request.check and not on_paper:
        results = pytree.tree_leaves(whole.graph.output_node().args)
        sqnr = sqnr_db(stitched, samples[:CHECKED_SAMPLES], model.values(results, CHECKED_SAMPLES))
    scales = quantize_io(stitched) if request.quantized_io else {}
    operators = list_operators(stitched, request.backends)
    graphs = _keep_graphs(stitched, operators, folder)
    delegated = sum(len(lowered.processed_bytes) for lowered in stitched.delegates.values())
    move_quantizing(stitched, request.io)
    manager = EdgeProgramManager(stitched.program(), scales or None, backends.UNCHECKED)
    built = manager.to_executorch(ExecutorchBackendConfig(extract_delegate_segments=False))
    arena = sum(built.executorch_program.execution_plan[0].non_const_buffer_sizes)
    stored = delegated + weight_bytes([op for op in operators if op.partition is None])
    stages, _ = links_between(model.stages)
    program = Program(stages, tuple(operators), arena, max(len(built.buffer) - stored, 0), graphs)
    if on_paper:
        on_npu = {stage for stage, backend in request.backends.items() if backend == "npu"}
        return Lowered(neutron.partition_float(program, on_npu, request.quantized_io))
    if request.check:
        (folder / PTE).write_bytes(built.buffer)
    if request.npu.startswith("neutron"):
        program = replace(program, notes=(neutron.WITH_SDK,))
    return Lowered(program, sqnr)


def _lower_part(
    piece: Cut, samples: list[Sample], backend: str, request: Request
) -> ExportedProgram:
    if backend != "npu":
        return backends.OFF_THE_NPU[backend](piece.module, samples, request.cpu)
    if request.npu.startswith("ethos-u"):
        from targets.models.lowering import ethos_u

        return ethos_u.lower(piece.module, samples, request.npu, request.vela_ini)
    if neutron.has_sdk():
        return backends.neutron(piece.module, samples, neutron.sdk_target(request.npu))
    return backends.portable(piece.module, samples, request.cpu)


def _keep_graphs(
    stitched: Stitched, operators: list[Operator], folder: Path
) -> tuple[NpuGraph, ...]:
    graphs = []
    lowered: Any
    for index, lowered in enumerate(stitched.delegates.values()):
        if lowered.backend_id == "EthosUBackend":
            from targets.models.lowering import ethos_u

            tosa = ethos_u.TOSA[lowered.processed_bytes]
            stages = [op.stage for op in operators if op.partition == index or not index]
            file = folder / f"partition{index}.tosa"
            file.write_bytes(tosa)
            graphs.append(NpuGraph(file.name, stages[0], ethos_u.layer_stages(tosa)))
    return tuple(graphs)
