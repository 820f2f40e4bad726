"""Models that come as a .tflite or a .pte file, and have one stage."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from power.digests import digest_of_file
from power.notice import Notice
from power.quantities import show
from targets.bundle.manifest import instruction_set
from targets.costs import Stage
from targets.device import Device
from targets.knobs import Config, Knob
from targets.models.cache import tool_versions
from targets.models.costing.charges import Share
from targets.models.costing.ledger import Ledger, device_knobs
from targets.models.formats.pte import read_pte
from targets.models.formats.pte_needs import Needs, read_needs
from targets.models.formats.tflite import read_tflite
from targets.models.formats.tflite_needs import tflite_manifest
from targets.models.npus.base import NpuCompiler
from targets.models.program import STAGE, Operator, Program
from targets.models.sources.compiled import Compiled, CompiledModel, ModelSettings, no_kernel

_LEFT = "it was left out of the delegate when the file was made, and the file does not say why"
_BRANCHES = Notice("control_flow", "the model branches or loops; each operator is counted once")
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


class PteModel(CompiledModel):
    """A finished ExecuTorch program leaves only clocks, sleep and memories to choose."""

    def __init__(self, path: Path, settings: ModelSettings, device: Device) -> None:
        super().__init__(path, settings, device, path.parent)
        program = read_pte(path)
        delegates = any(op.partition is not None for op in program.operators)
        why = _LEFT if delegates else "the file has no delegate for the NPU" if device.npu else ""
        operators = tuple(
            op if op.is_glue or op.partition is not None else replace(op, reason=why)
            for op in program.operators
        )
        state = tuple((fed.output, fed.input) for fed in settings.state)
        needs = read_needs(path, state)
        self._program = replace(
            program,
            operators=operators,
            state=state,
            records=needs.records,
            cache=needs.manifest.arenas.cache_bytes,
        )
        self._unusable = _unusable(self.npu, self._program) or _other_core(device, needs)

    def knobs(self) -> tuple[Knob, ...]:
        return tuple(device_knobs(self._device))

    def conditions(self) -> Mapping[str, str]:
        return _conditions(self._path, self._settings)

    def _compile(self, config: Config) -> Compiled:
        failure = self._unusable or no_kernel(self._lacking(self._program.kernels), self._program)
        warnings = (_BRANCHES,) if self._program.branches else ()
        return Compiled(self._path, failure=failure, warnings=warnings, program=self._program)

    def _enter(self, ledger: Ledger) -> Sequence[Stage]:
        self._charge(ledger, {}, [Share(self._program, {STAGE: ""})])
        return self._program.stages


class TfliteModel(CompiledModel):
    """The NPU's compiler divides it up, unless it has been through one already."""

    def __init__(self, path: Path, settings: ModelSettings, device: Device) -> None:
        super().__init__(path, settings, device, path.parent)
        # TensorFlow Lite Micro shares its arena with the NPU. A Linux delegate copies.
        self._is_micro = device.cpu.core.startswith("cortex-m")
        self._program = replace(read_tflite(path), copies_io=not self._is_micro)
        self._is_finished = bool(self._program.compiled_for or self._program.opaque)
        self._unusable = _unusable(self.npu, self._program)

    def knobs(self) -> tuple[Knob, ...]:
        backends = ("npu",) if self._is_finished else self._backends
        return (Knob(_KNOB, backends), *device_knobs(self._device))

    def conditions(self) -> Mapping[str, str]:
        return _conditions(self._path, self._settings) | tool_versions(*self.npu.tools)

    def _enter(self, ledger: Ledger) -> Sequence[Stage]:
        place = self._usable_place(ledger)
        for chosen in ledger.each(_KNOB):
            compiled = self.compile({**place, **chosen})
            if compiled.failure:
                ledger.refuse(chosen, compiled.failure.text)
            elif compiled.program:
                self._charge(ledger, {}, [Share(compiled.program, {STAGE: str(chosen[_KNOB])})])
        return self._program.stages

    def _compile(self, config: Config) -> Compiled:
        program, backend = self._program, str(config[_KNOB])
        file: Path | None = self._path
        if backend == "npu" and not self._is_finished:
            program, file = self.npu.compile_tflite(self._path, program, config)
        backend = self._device.cpu_backend if backend == "npu" else backend
        operators = [op if op.backend else self._on_cpu(op, backend) for op in program.operators]
        on_cpu = {op.name: op for op in operators if op.backend != "npu"}
        unlisted = sorted(on_cpu.keys() - set(self._settings.kernels))
        guess = "is a custom operator: the firmware must supply it, and its cost is a guess"
        custom = [name for name in unlisted if on_cpu[name].is_custom]
        warnings = [Notice("custom_operator", f"{name} {guess}") for name in custom]
        if on_cpu.keys() & {"WHILE", "IF"}:
            warnings.append(_BRANCHES)
        lacking = [name for name in unlisted if name in _NOT_IN_MICRO or name.startswith("Flex")]
        arenas = tflite_manifest(file or self._path).arenas
        records = arenas.method_bytes + arenas.scratch_bytes if self._is_micro else 0
        program = replace(program, operators=tuple(operators), records=records)
        missing = no_kernel(lacking, program, "TensorFlow Lite Micro") if self._is_micro else None
        hybrid = [op for op in operators if op.is_hybrid and op.name in unlisted]
        if hybrid and self._is_micro:
            missing = Notice(
                "build_failed",
                f"TensorFlow Lite Micro refuses float inputs with int8 or float16 weights, as in "
                f"{hybrid[0].name} ({hybrid[0].origin}); convert the model again with a "
                "representative dataset, so that its activations are integers too",
            )
        return Compiled(
            file, None, None, self._unusable or missing, tuple(warnings), program=program
        )

    def _on_cpu(self, op: Operator, backend: str) -> Operator:
        reason = "it was left on the CPU when compiled" if self._is_finished else op.reason
        if op.keeps_state:
            reason = ""
        if backend in ("cmsis_nn", "dsp") and (op.has_floats or op.name not in _OPTIMIZED):
            if op.macs and not reason:
                reason = f"{backend} has kernels only for integer models"
            backend = "portable"
        return replace(op, backend=backend, reason=reason)


def _conditions(path: Path, settings: ModelSettings) -> dict[str, str]:
    given = settings.model_dump(include={"npu_cache", "state"}, exclude_defaults=True)
    return {"model file": digest_of_file(path, 12)} | {
        f"model.{k}": str(v) for k, v in given.items()
    }


def _other_core(device: Device, needs: Needs) -> Notice | None:
    core, found = device.cpu.core, needs.instruction_sets
    if instruction_set(core) in found:
        return None
    kind = "with Helium" if "helium" in found else "without Helium"
    return Notice(
        "build_failed",
        f"its CMSIS-NN kernels were lowered for another core, {kind}, and can compute wrongly on "
        f"{device.name}'s {core}; lower it for that core",
    )


def _unusable(npu: NpuCompiler, program: Program) -> Notice | None:
    """Say why a finished file cannot be costed on a device, if it cannot."""
    device = npu.device
    backends = {op.backend for op in program.operators} - {"", "portable", *device.backends}
    if program.opaque:
        reason = f"its work is inside {min(program.opaque)}, which cannot be read"
    elif absent := program.compiled_for - {device.npu and device.npu.kind} or backends:
        reason = f"it was compiled for {min(absent)}, which {device.name} does not have"
    elif program.cache and program.cache > npu.cache_bytes({}, program):
        return Notice(
            "build_failed",
            f"it needs {show(program.cache, 'size')} or more as the NPU's cache, which is over "
            "model.npu_cache or the SRAM; raise that key to the size that it was compiled for",
        )
    else:
        return None
    return Notice("build_failed", f"{reason}; give the model as it was before compiling")
