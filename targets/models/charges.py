"""From a program's operators to costs. Each is paid for by someone: nothing runs for free."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from targets.costs import Cost
from targets.device import Device
from targets.estimate import physics
from targets.knobs import Batch, Config
from targets.models import vela
from targets.models.ledger import Ledger, Need
from targets.models.npu_cycles import NpuCycles, VelaError, cycle_scale
from targets.models.program import IO, SEAM, Operator, Program, live_bytes, weight_bytes

_COARSE = 0.9
"""How far cycles that were worked out from a command stream may be off."""


@dataclass(frozen=True)
class Share:
    """The stages whose costs are read from a program, and the backend that each was built for."""

    program: Program
    folder: Path
    backends: Mapping[str, str]


def rated_backend(device: Device, backend: str) -> str:
    """The backend whose rates apply: a profile need not list every library of CPU kernels."""
    if backend in device.backends:
        return backend
    return "portable" if "portable" in device.backends else device.cpu_backend


def counts_of(operators: Sequence[Operator]) -> dict[str, float]:
    """Their work, in the units of a backend's rates."""
    counts: dict[str, float] = defaultdict(float)
    for op in operators:
        counts["float_mac" if op.is_float else "mac"] += op.macs
        counts["quantize" if op.quantizes else "element"] += op.elements
        counts["operator"] += op.partition is None
    return counts


def operator_seconds(device: Device, config: Config, op: Operator) -> float | None:
    """One operator's time off the NPU, without any waiting for memory."""
    if op.backend == "npu":
        return None
    backend = rated_backend(
        device, str(config.get("backend.io")) if op.backend == IO else op.backend
    )
    cycles = np.array([[Ledger(device, (), {}).cycles(backend, counts_of([op])).value]])
    return float(physics.seconds(cycles, (("", backend),), Batch.of([config]), device)[0, 0])


def add_quantizing(ledger: Ledger, when: Config, backend: str, counts: dict[str, float]) -> None:
    """By a backend's own kernels, or for `IO` by those that `backend.io` chooses."""
    for chosen in ledger.each("backend.io") if backend == IO else [{}]:
        worker = rated_backend(ledger.device, str(chosen.get("backend.io", backend)))
        ledger.work("io", worker, {**when, **chosen}, counts)


def charge(
    ledger: Ledger,
    npu: NpuCycles,
    when: Config,
    shares: Sequence[Share],
    seams: list[Need] | None = None,
) -> None:
    """Enters each share's stages. `seams`, if the caller has entered them, is what they need."""
    planned = list(seams or ())
    for share in shares:
        program = share.program
        for note in program.notes:
            ledger.note(note)
        by_stage = _by_stage(program)
        calls, needs = _calls(program), _planned(program, by_stage)
        for stage, backend in share.backends.items():
            here = ledger.on(when, stage, backend)
            own = [op for op in by_stage[stage] if seams is None or op.origin != SEAM]
            _add_operators(ledger, stage, here, own, by_vela=bool(program.graphs))
            ledger.store(stage, here, program.overhead * len(own) / len(program.operators))
            if stage in calls:
                ledger.hand_over(here, calls[stage][1], calls[stage][0])
            planned.append((here, needs[stage]))
    ledger.hold_largest(when, "arena", "tensors", planned)
    _add_ethos_u(ledger, npu, when, [share for share in shares if share.program.graphs])


def _by_stage(program: Program) -> dict[str, list[Operator]]:
    found: dict[str, list[Operator]] = defaultdict(list)
    for op in program.operators:
        found[op.stage].append(op)
    return found


def _add_operators(
    ledger: Ledger, stage: str, when: Config, operators: list[Operator], by_vela: bool
) -> None:
    groups: dict[tuple[str, str], list[Operator]] = defaultdict(list)
    for op in operators:
        part = "conversion" if op.converts else "io" if op.is_glue else stage
        groups[part, op.backend].append(op)
    for (part, backend), group in groups.items():
        if part == "io":
            add_quantizing(ledger, when, backend, counts_of(group))
            continue
        worker = rated_backend(ledger.device, backend)
        count = len(group) if part == stage else 0
        if backend == "npu" and by_vela:
            ledger.add(Cost(part, worker, when, operators=count))
            continue
        if cycles := sum(op.cycles for op in group):
            scale, _, assumed = cycle_scale(ledger)
            piece = Cost(part, worker, when, cycles * scale, operators=count, spread=_COARSE)
            ledger.add(replace(piece, assumed=assumed))
        else:
            ledger.work(part, worker, when, counts_of(group), count)
        tensors = [t for op in group for t in (*op.inputs, *op.outputs)]
        ledger.traffic(part, worker, when, "arena", sum(t.size for t in tensors if not t.constant))
        ledger.traffic(part, worker, when, "weights", weight_bytes(group))
    on_npu = [op for op in operators if op.backend == "npu"]
    others = [op for op in operators if op.backend != "npu"]
    ledger.hold(stage, "cpu", when, "weights", weight_bytes(others))
    ledger.hold(stage, "npu", when, "weights", 0 if by_vela else weight_bytes(on_npu))


def _calls(program: Program) -> dict[str, tuple[int, float]]:
    """How often each stage calls another processor, and the bytes that are copied for that."""
    calls: Counter[str] = Counter()
    copied: Counter[str] = Counter()
    makers = {tensor.name: op for op in program.operators for tensor in op.outputs}
    users: dict[str, set[int | None]] = defaultdict(set)
    seen: set[int | None] = {None}
    on_dsp = False
    for op in program.operators:
        calls[op.stage] += op.backend == "npu" and op.partition not in seen
        calls[op.stage] += op.backend == "dsp" and not on_dsp
        seen.add(op.partition)
        on_dsp = on_dsp if op.copies else op.backend == "dsp"
        for tensor in (tensor for tensor in op.inputs if not tensor.constant):
            maker = makers.get(tensor.name)
            enters = maker is None or maker is op or maker.partition != op.partition
            if op.backend == "npu" and enters and op.partition not in users[tensor.name]:
                copied[op.stage] += tensor.size
            users[tensor.name].add(op.partition)
    for op in (op for op in program.operators if op.backend == "npu"):
        copied[op.stage] += sum(t.size for t in op.outputs if users[t.name] != {op.partition})
    stages = {stage for stage in (*calls, *copied) if calls[stage] or copied[stage]}
    return {stage: (calls[stage], copied[stage] * program.copies_io) for stage in stages}


def _planned(program: Program, by_stage: Mapping[str, list[Operator]]) -> dict[str, float]:
    """The arena, shared out by what each stage holds at once. The largest gets all of it."""
    live = {}
    for stage in program.stages:
        own = by_stage[stage.name]
        live[stage.name] = live_bytes(
            [op for op in own if op.partition is None or not program.graphs]
        )
    peak = max(live.values())
    size = program.arena + program.scratch
    return {stage: size * (own / peak if peak else 1.0) for stage, own in live.items()}


def _add_ethos_u(ledger: Ledger, npu: NpuCycles, when: Config, shares: list[Share]) -> None:
    for place in ledger.each("weights", "arena") if shares else ():
        arena: list[Need] = []
        cache: list[Need] = []
        for share in shares:
            ledger.note("Ethos-U cycles are Vela's estimates.")
            stages = [stage for stage, backend in share.backends.items() if backend == "npu"]
            whens = {stage: ledger.on(when, stage, "npu") for stage in stages}
            try:
                if reason := vela.unplaceable(ledger.device, place):
                    raise VelaError(reason)
                scratch = npu.enter(ledger, share.program, share.folder, place, whens)
            except VelaError as error:
                for here in whens.values():
                    ledger.refuse({**here, **place}, str(error))
                continue
            arena += [(here, scratch[s][0]) for s, here in whens.items() if s in scratch]
            cache += [(here, scratch[s][1]) for s, here in whens.items() if s in scratch]
        ledger.hold_largest({**when, **place}, "arena", "scratch", arena)
        ledger.hold_largest({**when, **place}, vela.fast_memory(ledger.device), "cache", cache)
