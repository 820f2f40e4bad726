"""The costs of Ethos-U partitions: Vela's cycles for each placement and clock, stage by stage."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from power.imports import require
from targets.costs import Cost
from targets.device import Device
from targets.knobs import Config, Floats
from targets.models import vela
from targets.models.cache import Answer, Compiler, digest_file
from targets.models.ledger import Ledger, Total
from targets.models.program import NpuGraph, Program, weight_bytes
from targets.rated import SPREADS

_SPACED_CLOCKS = 5


class VelaError(Exception):
    """Vela cannot compile a graph with these settings."""


def clock_knob(device: Device) -> str:
    return "npu_clock" if device.npu and device.npu.clock else "core_clock"


def npu_clock(device: Device, config: Config) -> float:
    """The highest, if the configuration names none."""
    assert device.npu is not None
    if device.npu.clock:
        return float(config.get("npu_clock", device.npu.clock.value))
    return float(config.get("core_clock", device.clock.highest)) * device.npu.clock_ratio.value


def cycle_scale(ledger: Ledger) -> Total:
    if ledger.device.npu and ledger.device.npu.cycle_scale:
        return ledger.total({"npu.cycle_scale": 1})
    return Total(1.0, SPREADS["assumed"], ("npu.cycle_scale",))


class NpuCycles:
    def __init__(self, device: Device, compiler: Compiler) -> None:
        self._device, self._compiler = device, compiler
        self._digests: dict[Path, str] = {}

    def ini(self, place: Config, clock: float | None = None) -> str:
        """Files are compiled for the highest clock, so that one serves at every clock."""
        return vela.system_ini(self._device, place, clock or npu_clock(self._device, {}))

    def run(self, graph: Path, ini: str, *, keep: bool = False) -> Answer[vela.Estimate]:
        assert self._device.npu is not None
        require("ethosu", "vela", f"{self._device.name}'s NPU")
        if graph not in self._digests:
            self._digests[graph] = digest_file(graph)
        job = vela.Job(str(graph.absolute()), self._device.npu.kind, ini, keep)
        key = (self._digests[graph], job.npu, ini, keep)
        return self._compiler.ask("targets.models.vela:run", job, vela.Estimate, key, "")

    def estimates(
        self, program: Program, folder: Path, place: Config, clock: float
    ) -> list[vela.Estimate]:
        """One for each of the program's graphs."""
        answers = [self.run(folder / g.file, self.ini(place, clock)) for g in program.graphs]
        for answer in answers:
            if answer.value is None:
                raise VelaError(answer.failure)
        return [answer.value for answer in answers if answer.value]

    def enter(
        self,
        ledger: Ledger,
        program: Program,
        folder: Path,
        place: Config,
        whens: Mapping[str, Config],
    ) -> dict[str, tuple[float, float]]:
        """Enters time and weights. Returns each stage's scratch bytes: in the arena, and cached."""
        knob = clock_knob(self._device)
        values = sorted(map(float, ledger.space.get(knob, ())))
        clocks = [npu_clock(self._device, {knob: value}) for value in values]
        clocks = clocks or [npu_clock(self._device, {})]
        fastest = self.estimates(program, folder, place, clocks[-1])
        cycles = self._cycles(program, folder, place, clocks)
        weights = _weight_shares(program)
        for stage, when in whens.items():
            here = {**when, **place}
            if stage in cycles:
                self._enter_time(ledger, stage, here, cycles[stage], values, clocks)
            share = weights.get(stage, 0.0)
            size = share * sum(estimate.weights for estimate in fastest)
            ledger.hold(stage, "npu", here, "weights", size)
            read = share * sum(estimate.weight_traffic for estimate in fastest)
            ledger.traffic(stage, "npu", here, "weights", read, timed=False)
            moved = sum(estimate.arena_traffic for estimate in fastest) / len(program.stages)
            ledger.traffic(stage, "npu", here, "arena", moved, timed=False)
        return _scratch(program, fastest)

    def _cycles(
        self, program: Program, folder: Path, place: Config, clocks: list[float]
    ) -> dict[str, list[tuple[float, float]]]:
        """Each stage's busy and waiting cycles at each clock, exact at some and linear between."""
        fixed = any(self._device.memories[str(name)].bandwidth for name in place.values())
        tops = {
            npu_clock(self._device, {"core_clock": s.up_to.value}) for s in self._device.clock.steps
        }
        spaced = np.linspace(0, len(clocks) - 1, _SPACED_CLOCKS).round().astype(int)
        asked = sorted({clocks[i] for i in spaced} | (tops & set(clocks))) if fixed else clocks[-1:]
        found: dict[str, Floats] = {}
        for column, clock in enumerate(asked):
            estimates = self.estimates(program, folder, place, clock)
            for graph, estimate in zip(program.graphs, estimates, strict=True):
                for stage, layer in _staged(graph, estimate):
                    waiting = layer.waiting if fixed else 0
                    table = found.setdefault(stage, np.zeros((2, len(asked))))
                    table[:, column] += layer.cycles - waiting, waiting
        return {
            stage: list(zip(*(np.interp(clocks, asked, row).tolist() for row in rows), strict=True))
            for stage, rows in found.items()
        }

    def _enter_time(
        self,
        ledger: Ledger,
        stage: str,
        when: Config,
        cycles: list[tuple[float, float]],
        values: list[float],
        clocks: list[float],
    ) -> None:
        """The fastest clock's cost holds for any clock; those in the space get a correction."""
        scale, spread, assumed = cycle_scale(ledger)
        costs = [(b * scale, w * scale / hz) for (b, w), hz in zip(cycles, clocks, strict=True)]
        busy, memory_s = costs[-1]
        ledger.add(Cost(stage, "npu", when, busy, memory_s, spread=spread, assumed=assumed))
        for value, (own_busy, own_s) in zip(values, costs, strict=False):
            if (own_busy, own_s) != (busy, memory_s):
                here = {**when, clock_knob(self._device): value}
                ledger.add(
                    Cost(stage, "npu", here, own_busy - busy, own_s - memory_s, spread=spread)
                )


def _staged(graph: NpuGraph, estimate: vela.Estimate) -> Iterator[tuple[str, vela.Layer]]:
    """A layer that Vela added belongs with the one before it."""
    stage = graph.stage
    for layer in estimate.layers:
        stage = graph.layers.get(layer.name.partition("/")[0].removesuffix("_copy"), stage)
        yield stage, layer


def _weight_shares(program: Program) -> dict[str, float]:
    """Vela reports one size for all. The byte that each stage is given keeps the sum above zero."""
    on_npu = [op for op in program.operators if op.backend == "npu"]
    sizes = Counter({op.stage: 1 for op in on_npu})
    sizes.update({s: weight_bytes([op for op in on_npu if op.stage == s]) for s in sizes})
    return {stage: size / sizes.total() for stage, size in sizes.items()}


def _scratch(program: Program, estimates: list[vela.Estimate]) -> dict[str, tuple[float, float]]:
    """Partitions run one at a time, and share their scratch memory."""
    needs: dict[str, tuple[float, float]] = {}
    for graph, estimate in zip(program.graphs, estimates, strict=True):
        peak = max((layer.staging for layer in estimate.layers), default=0)
        for stage, layer in _staged(graph, estimate):
            share = layer.staging / peak if peak else 1.0
            arena, cache = needs.get(stage, (0.0, 0.0))
            needs[stage] = max(arena, share * estimate.arena), max(cache, share * estimate.cache)
    return needs
