"""A TensorFlow Lite model: one stage, which Vela or an operator list divides up for the NPU."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from power.errors import InputError
from targets.costs import Stage
from targets.device import Device
from targets.knobs import Config, Knob
from targets.models import neutron, vela
from targets.models.cache import digest_file, tool_versions
from targets.models.charges import Share, charge
from targets.models.compiled import COARSE, Compiled, CompiledModel, no_kernel, unusable
from targets.models.formats.command_stream import read_stream
from targets.models.formats.flatbuffer import damage_reported
from targets.models.formats.tflite import ETHOS_U, STAGE, own_name, read_tflite
from targets.models.ledger import Ledger, device_knobs
from targets.models.program import NpuGraph, Operator, Program, live_bytes, weight_bytes
from targets.models.settings import ModelSettings

FLOAT = "it works on floats, and the NPU only on integers"
_KNOB = f"backend.{STAGE}"
# What TensorFlow Lite Micro hands to CMSIS-NN or to Cadence's library, if it is not in float.
_OPTIMIZED = """
    ADD AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED MAX_POOL_2D MAXIMUM
    MINIMUM MUL PAD SOFTMAX SVDF TRANSPOSE TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM
""".split()  # noqa: SIM905
_NOT_IN_MICRO = """
    BIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN COMPLEX_ABS CONV_3D GELU
    LOCAL_RESPONSE_NORMALIZATION LSTM NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 ONE_HOT POW
    RANGE REDUCE_PROD RFFT2D RNN SCATTER_ND TILE TOPK_V2 UNIDIRECTIONAL_SEQUENCE_RNN WHERE
""".split()  # noqa: SIM905


class TfliteModel(CompiledModel):
    def __init__(self, path: Path, settings: ModelSettings, device: Device) -> None:
        super().__init__(settings, device, path.parent)
        self._path, self._graph = path, read_tflite(path)
        self._opaque = frozenset(n for n in self._graph.custom if n.startswith("Neutron"))
        self._is_compiled = bool(self._graph.streams or self._opaque)

    def knobs(self) -> tuple[Knob, ...]:
        backends = ("npu",) if self._is_compiled else self._backends
        return (Knob(_KNOB, backends), *device_knobs(self._device))

    def conditions(self) -> Mapping[str, str]:
        used = "ethos-u-vela" if vela.is_ethos_u(self._device) else ""
        tools = {name: version for name, version in tool_versions().items() if name == used}
        return {"model file": digest_file(self._path)[:12], **tools}

    def _enter(self, ledger: Ledger) -> Sequence[Stage]:
        place = self._usable_place(ledger)
        for chosen in ledger.each(_KNOB):
            compiled = self._compile(self._complete({**place, **chosen}))
            if self._is_compiled and not compiled.costed:
                raise InputError(f"{self._path}: {compiled.failure}")
            if compiled.failure:
                ledger.refuse(chosen, compiled.failure)
            elif compiled.program:
                share = Share(compiled.program, compiled.folder, {STAGE: str(chosen[_KNOB])})
                charge(ledger, self._npu, {}, [share])
        return [Stage(STAGE)]

    def _compile(self, config: Config) -> Compiled:
        backend = str(config[_KNOB])
        if self._is_compiled:
            compiled = self._as_compiled()
        elif backend != "npu":
            compiled = self._whole([self._on_cpu(op, backend) for op in self._graph.operators])
        elif vela.is_ethos_u(self._device):
            compiled = self._by_vela(config)
        else:
            compiled = self._on_paper()
        return self._checked(compiled) if compiled.program else compiled

    def _is_float(self, op: Operator) -> bool:
        return any(tensor.name in self._graph.floats for tensor in (*op.inputs, *op.outputs))

    def _on_cpu(self, op: Operator, backend: str = "", reason: str = "") -> Operator:
        backend = backend or self._device.cpu_backend
        plain = self._is_float(op) or op.name not in _OPTIMIZED
        if backend in ("cmsis_nn", "dsp") and plain:
            if op.macs and not reason:
                reason = f"{backend} has kernels only for integer models"
            backend = "portable"
        return replace(op, backend=backend, reason=reason)

    def _whole(self, operators: Sequence[Operator], *notes: str) -> Compiled:
        overhead = max(self._graph.size - weight_bytes(operators), 0)
        program = Program(
            (Stage(STAGE),),
            tuple(operators),
            live_bytes(operators),
            overhead,
            copies_io=not self._is_micro,
            notes=notes,
        )
        return Compiled(program, file=self._path)

    @property
    def _is_micro(self) -> bool:
        """TensorFlow Lite Micro shares its arena with the NPU. A Linux delegate copies."""
        return self._device.cpu.core.startswith("cortex-m")

    def _on_paper(self) -> Compiled:
        assert self._device.npu is not None
        operators = []
        for op in self._graph.operators:
            reason = FLOAT if self._is_float(op) else neutron.refusal(op)
            operators.append(self._on_cpu(op, "", reason) if reason else replace(op, backend="npu"))
        note = neutron.paper_note(self._device.npu.kind)
        return replace(self._whole(neutron.numbered(operators), note), file=None)

    def _by_vela(self, config: Config) -> Compiled:
        if all(map(self._is_float, self._graph.operators)):
            return self._whole([self._on_cpu(op, "", FLOAT) for op in self._graph.operators])
        answer = self._npu.run(self._path, self._npu.ini(config), keep=True)
        if answer.value is None:
            return Compiled(failure=f"Vela cannot compile it: {answer.failure}")
        after = read_tflite(answer.folder / vela.COMPILED)
        left = Counter(_identity(op) for op in after.operators)
        operators = []
        for op in self._graph.operators:
            left[_identity(op)] -= 1
            if left[_identity(op)] < 0:
                operators.append(replace(op, backend="npu"))
            else:
                said = answer.value.refusals.get(own_name(op.outputs[0])) if op.outputs else None
                reason = FLOAT if self._is_float(op) else said or "Vela does not support it"
                operators.append(self._on_cpu(op, "", reason))
        if not after.streams:
            return self._whole(operators)
        on_cpu = weight_bytes([op for op in operators if op.backend != "npu"])
        program = Program(
            (Stage(STAGE),),
            tuple(_partitioned(operators, after.operators)),
            arena=0,  # Vela plans the CPU's tensors too.
            overhead=max(after.size - answer.value.weights - on_cpu, 0),
            graphs=(NpuGraph(self._path.name, STAGE),),
            copies_io=not self._is_micro,
        )
        return Compiled(program, self._path.parent, answer.folder / vela.COMPILED)

    def _as_compiled(self) -> Compiled:
        """A file that has been through Vela or NXP's converter."""
        operators: list[Operator] = []
        streams, npus, scratch = iter(self._graph.streams), set(), 0
        for number, op in enumerate(self._graph.operators):
            if op.name == ETHOS_U:  # It takes commands, weights, two scratch areas, then inputs.
                with damage_reported(self._path):
                    call, weights = replace(op, inputs=op.inputs[4:]), op.inputs[1]
                    stream = read_stream(next(streams), STAGE, number, call, weights)
                    scratch = max(scratch, op.inputs[2].size)
                operators += stream.operators
                npus.add(stream.npu)
            elif op.name in self._opaque:
                operators.append(replace(op, backend="npu", partition=number))
            else:
                operators.append(self._on_cpu(op, "", "it was left on the CPU when compiled"))
        compiled = self._whole(operators, *[COARSE] * bool(npus))
        assert compiled.program is not None
        program = replace(compiled.program, arena=max(compiled.program.arena, scratch))
        failure = unusable(self._device, program, npus, self._opaque)
        return replace(compiled, program=program, failure=failure, costed=not failure)

    def _checked(self, compiled: Compiled) -> Compiled:
        assert compiled.program is not None
        names = {op.name for op in compiled.program.operators if op.backend != "npu"}
        unlisted = names - set(self._settings.kernels)
        warnings = [
            f"{name} is a custom operator: the firmware must supply it, and its cost is a guess"
            for name in sorted(unlisted & self._graph.custom)
        ]
        if names & {"WHILE", "IF"}:
            warnings.append("the model branches or loops; each operator is counted once")
        lacking = sorted(n for n in unlisted if n in _NOT_IN_MICRO or n.startswith("Flex"))
        if lacking and self._is_micro and not compiled.failure:
            failure = no_kernel(lacking, "TensorFlow Lite Micro")
            compiled = replace(compiled, failure=failure)
        return replace(compiled, warnings=tuple(warnings))


def _identity(op: Operator) -> tuple[object, ...]:
    """What an operator keeps when Vela writes it out again."""
    return op.name, *((own_name(tensor), tensor.elements) for tensor in op.outputs)


def _partitioned(operators: list[Operator], compiled: Sequence[Operator]) -> list[Operator]:
    """Finds each of Vela's partitions by going back from its outputs, where names allow."""
    makers = {own_name(t): index for index, op in enumerate(operators) for t in op.outputs}
    if len(makers) < sum(len(op.outputs) for op in operators):
        return neutron.numbered(operators)
    found: dict[int, int] = {}
    for partition, call in enumerate(op for op in compiled if op.name == ETHOS_U):
        waiting = list(call.outputs)
        while waiting:
            index = makers.get(own_name(waiting.pop()))
            if index is not None and index not in found and operators[index].backend == "npu":
                found[index] = partition
                waiting += operators[index].inputs
    return [
        replace(op, partition=found.get(index, 0)) if op.backend == "npu" else op
        for index, op in enumerate(operators)
    ]
