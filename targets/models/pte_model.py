"""A finished ExecuTorch program. Only clocks, sleep and memories are left to choose."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from power.errors import InputError
from targets.costs import Stage
from targets.device import Device
from targets.knobs import Config, Knob
from targets.models.cache import digest_file
from targets.models.charges import Share, charge
from targets.models.compiled import COARSE, Compiled, CompiledModel, no_kernel, unusable
from targets.models.formats.pte import read_pte
from targets.models.formats.tflite import STAGE
from targets.models.ledger import Ledger, device_knobs
from targets.models.settings import ModelSettings

_LEFT = "it was left out of the delegate when the file was made, and the file does not say why"


class PteModel(CompiledModel):
    def __init__(self, path: Path, settings: ModelSettings, device: Device) -> None:
        super().__init__(settings, device, path.parent)
        self._path, pte = path, read_pte(path)
        delegates = any(op.partition is not None for op in pte.program.operators)
        why = _LEFT if delegates else "the file has no delegate for the NPU" if device.npu else ""
        operators = tuple(
            op if op.is_glue or op.partition is not None else replace(op, reason=why)
            for op in pte.program.operators
        )
        program = replace(pte.program, operators=operators, notes=(COARSE,) * bool(pte.npus))
        self._unusable = unusable(device, program, pte.npus, pte.opaque)
        lacking = self._lacking(program.kernels)
        failure = self._unusable or (no_kernel(lacking) if lacking else None)
        warnings = ("the program branches or loops; each operator is counted once",) * pte.branches
        self._compiled = Compiled(
            program, path.parent, path, None, failure, warnings, costed=not self._unusable
        )

    def knobs(self) -> tuple[Knob, ...]:
        return tuple(device_knobs(self._device))

    def conditions(self) -> Mapping[str, str]:
        return {"model file": digest_file(self._path)[:12]}

    def _compile(self, config: Config) -> Compiled:
        return self._compiled

    def _enter(self, ledger: Ledger) -> Sequence[Stage]:
        program = self._compiled.program
        assert program is not None
        if self._unusable:
            raise InputError(f"{self._path}: {self._unusable}")
        charge(ledger, self._npu, {}, [Share(program, self._folder, {STAGE: ""})])
        return program.stages
