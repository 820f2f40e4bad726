"""Lowers a model to Ethos-U, keeping each partition's TOSA graph and why operators were refused."""

import contextlib
import copy
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import tosa_reference_model
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner, backend
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from executorch.exir.backend.utils import WhyNoPartitionReporter
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from tosa.TosaGraph import TosaGraph

from targets.models.formats.command_stream import vela_blocks
from targets.models.lowering.backends import delegate, quantize
from targets.models.lowering.source import Sample
from targets.models.lowering.stages import read_mark
from targets.models.npus import vela
from targets.models.program import NpuGraph, Operator
from targets.models.request import NpuLowering

_BACKEND = "EthosUBackend"
_PARTITIONS: dict[bytes, tuple[bytes, tuple[str, ...], str]] = {}
"""The TOSA graph, flags and .ini of each command stream. ExecuTorch's dump keeps only the last."""


class ArmLowering(NpuLowering):
    def lower(self, model: GraphModule, samples: Sequence[Sample]) -> ExportedProgram:
        npu = self.request.npu
        spec = EthosUCompileSpec(npu, vela.system_name(npu), vela.MODE, config_ini=vela.INI)
        spec.dump_intermediate_artifacts_to(".").dump_debug_info(EthosUCompileSpec.DebugMode.TOSA)
        quantizer = EthosUQuantizer(spec).set_global(get_symmetric_quantization_config())
        program = quantize(model, samples, quantizer)
        with _watched(self.request.options):
            return delegate(program, EthosUPartitioner(spec))

    def keep_graphs(
        self, delegates: dict[str, Any], operators: Sequence[Operator], folder: Path
    ) -> Iterator[NpuGraph]:
        """A delegate for other memories needs only Vela again, which saves a whole lowering."""
        for index, (name, lowered) in enumerate(delegates.items()):
            if lowered.backend_id != _BACKEND:
                continue
            tosa, flags, ini = _PARTITIONS[lowered.processed_bytes]
            if ini != self.request.options:
                lowered = delegates[name] = copy.copy(lowered)
                with _watched(self.request.options):
                    lowered._processed_bytes = backend.vela_compile(tosa, flags)
            file = folder / f"partition{index}.tosa"
            file.write_bytes(tosa)
            inside = [op for op in operators if op.partition == index] or operators
            weights = vela_blocks(memoryview(lowered.processed_bytes))["weight_data"]
            yield NpuGraph(file.name, inside[0].stage, _layer_stages(tosa), len(weights))

    def run(self, delegate: Any, inputs: Sequence[Any], like: Sequence[Any]) -> Any:
        """Use Arm's reference model, which like the NPU knows no dimension order."""
        if delegate.backend_id != _BACKEND:
            return None
        graph, _, _ = _PARTITIONS[delegate.processed_bytes]
        block = _block(graph)
        tensors = map(block.Tensors, range(block.TensorsLength()))
        shapes = {t.Name(): [t.Shape(i) for i in range(t.ShapeLength())] for t in tensors}
        arrays = [
            np.ascontiguousarray(t.permute(t.dim_order()).numpy()).reshape(shapes[block.Inputs(i)])
            for i, t in enumerate(inputs)
        ]
        outputs, status = tosa_reference_model.run(graph, arrays, verbosity="NONE")
        if status != tosa_reference_model.GraphStatus.TOSA_VALID:
            raise RuntimeError(f"Arm's reference model rejects a partition: {status}")
        return [
            torch.from_numpy(np.array(array))
            .to(value.dtype)
            .as_strided(value.shape, value.stride())
            for array, value in zip(outputs, like, strict=True)
        ]


@contextlib.contextmanager
def _watched(ini: str) -> Iterator[None]:
    compile_tosa = backend.vela_compile

    def compile_and_keep(graph: bytes, flags: list[str], **_: Any) -> bytes:
        compiled: bytes = compile_tosa(graph, list(flags), intermediate_path=".")
        _PARTITIONS[compiled] = graph, tuple(flags), ini
        return compiled

    def keep_reason(_: Any, node: Node, reason: str) -> None:
        if "BaseTOSASupportList" in reason:
            reason = ""
        elif "not marked as quantized" in reason:
            reason = "Arm's quantizer leaves it in float"
        node.meta["custom"] = {"refused": reason, **node.meta.get("custom", {})}

    # Paths are relative to a folder of their own, because ExecuTorch splits them at spaces.
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        patch.object(backend, "vela_compile", compile_and_keep),
        patch.object(WhyNoPartitionReporter, "report_reject", keep_reason),
    ):
        Path(vela.INI).write_text(ini, encoding="utf-8")
        yield


def _block(graph: bytes) -> Any:
    return TosaGraph.GetRootAs(graph).Regions(0).Blocks(0)


def _layer_stages(graph: bytes) -> dict[str, str]:
    """Map each operator's output, which Vela names its layers after, to its stage."""
    block = _block(graph)
    stages = {}
    for operator in map(block.Operators, range(block.OperatorsLength())):
        location = operator.Location()
        stage, _ = read_mark(location.Text().decode() if location and location.Text() else "")
        if stage and operator.OutputsLength():
            stages[operator.Outputs(0).decode()] = stage
    return stages
