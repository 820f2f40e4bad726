"""What models that a compiler turns into a file have in common."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from targets.costs import Costs, Stage
from targets.device import Device
from targets.knobs import BACKENDS, Config, Knob, Value, stage_of
from targets.model import Build
from targets.models import vela
from targets.models.cache import Compiler
from targets.models.charges import Share, charge
from targets.models.kernels import missing_kernels
from targets.models.ledger import Ledger
from targets.models.npu_cycles import NpuCycles, npu_clock
from targets.models.program import Program
from targets.models.settings import ModelSettings

COARSE = (
    "The NPU's cycles are worked out coarsely from its command stream; "
    "Vela's own need the model as it was before compiling."
)


@dataclass(frozen=True)
class Compiled:
    """With a `failure` it must not be shipped, and without a `program` it did not compile."""

    program: Program | None = None
    folder: Path = Path()
    """Where the program's graphs are."""
    file: Path | None = None
    sqnr_db: float | None = None
    failure: str | None = None
    warnings: tuple[str, ...] = ()
    costed: bool = True
    """Whether the program's costs on this device can be told."""


class CompiledModel(ABC):
    def __init__(self, settings: ModelSettings, device: Device, folder: Path) -> None:
        self._settings, self._device, self._folder = settings, device, folder
        self._compiler = Compiler(folder)
        self._npu = NpuCycles(device, self._compiler)
        offered = {*device.backends} - (set() if device.npu else {"npu"})
        self._backends = tuple(name for name in BACKENDS if name in offered)

    @abstractmethod
    def knobs(self) -> tuple[Knob, ...]:
        """Each has its default first."""

    @abstractmethod
    def conditions(self) -> Mapping[str, str]: ...

    @abstractmethod
    def _compile(self, config: Config) -> Compiled:
        """`config` has a value for every knob, and a placement that the NPU can use."""

    @abstractmethod
    def _enter(self, ledger: Ledger) -> Sequence[Stage]:
        """Enters the costs of the ledger's whole space."""

    def costs(self, knobs: tuple[Knob, ...]) -> Costs:
        ledger = Ledger(self._device, knobs, self._complete({}))
        return ledger.close(self._enter(ledger))

    def compile(self, config: Config) -> Compiled:
        config = self._complete(config)
        backends = [value for name, value in config.items() if stage_of(name)]
        if "npu" in backends and (reason := vela.unplaceable(self._device, config)):
            return Compiled(failure=reason)
        return self._compile(config)

    def costs_of(self, compiled: Compiled, config: Config) -> Costs:
        """The costs of one configuration, from its own program."""
        assert compiled.program is not None
        config = self._complete(config)
        ledger = Ledger(self._device, (), config)
        stages, best = compiled.program.stages, self._backends[0]
        backends = {stage.name: str(config.get(f"backend.{stage.name}", best)) for stage in stages}
        charge(ledger, self._npu, {}, [Share(compiled.program, compiled.folder, backends)])
        return ledger.close(stages)

    def npu_cycles(self, compiled: Compiled, config: Config) -> int:
        """Vela's own estimate, before the profile's scale; without Vela, the cycles as costed."""
        assert compiled.program is not None
        config = self._complete(config)
        if not compiled.program.graphs:
            pieces = [p for p in self.costs_of(compiled, config).pieces if p.backend == "npu"]
            clock = npu_clock(self._device, config) if pieces else 0.0
            return round(sum(piece.cycles + piece.memory_s * clock for piece in pieces))
        found = self._npu.estimates(
            compiled.program, compiled.folder, config, npu_clock(self._device, config)
        )
        return sum(layer.cycles for estimate in found for layer in estimate.layers)

    def build(self, config: Config, folder: Path) -> Build:
        compiled = self.compile(config)
        if compiled.failure:
            return Build(None, None, compiled.sqnr_db, compiled.failure, compiled.warnings)
        costs = self.costs_of(compiled, config)
        failure = next((obstacle.reason for obstacle in costs.obstacles), None)
        file = None
        if compiled.file and not failure:
            folder.mkdir(parents=True, exist_ok=True)
            file = shutil.copyfile(compiled.file, folder / f"model{compiled.file.suffix.lower()}")
        return Build(file, costs, compiled.sqnr_db, failure, compiled.warnings)

    def _complete(self, config: Config) -> dict[str, Value]:
        return {knob.name: knob.values[0] for knob in self.knobs()} | dict(config)

    def _usable_place(self, ledger: Ledger) -> Config:
        """A placement to compile for, if the space has one. The others only need Vela again."""
        places = ledger.each("weights", "arena")
        return next((place for place in places if not vela.unplaceable(self._device, place)), {})

    def _lacking(self, kernels: Iterable[str]) -> list[str]:
        return [name for name in missing_kernels(kernels) if name not in self._settings.kernels]


def unusable(
    device: Device, program: Program, npus: Iterable[str], opaque: Iterable[str]
) -> str | None:
    """Why a finished file cannot be costed on a device."""
    instead = "give the model as it was before compiling"
    for name in sorted(opaque):
        return f"its work is inside {name}, which cannot be read; {instead}"
    for kind in sorted({*npus} - {device.npu and device.npu.kind}):
        return f"it was compiled for {kind}, which {device.name} does not have; {instead}"
    needed = {op.backend for op in program.operators} - {"portable", *device.backends}
    for backend in sorted(needed):
        return f"it was compiled for {backend}, which {device.name} does not have; {instead}"
    return None


def no_kernel(names: Sequence[str], runtime: str = "ExecuTorch's runtime") -> str:
    return (
        f"{runtime} has no kernel for {', '.join(names)}; change the model, "
        "or write the kernel and list it in model.kernels"
    )
