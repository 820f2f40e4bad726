"""From a program's operators to costs. Each is paid for by someone: nothing runs for free."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product

import numpy as np

from targets.costs import Cost
from targets.device import Device
from targets.estimate import physics
from targets.knobs import Batch, Config
from targets.models.costing.ledger import Ledger, Need
from targets.models.program import IO, SEAM, Link, Operator, Program, live_bytes, weight_bytes
from targets.models.request import Outline, is_channels_last

_COARSE = 0.9
"""How far cycles that were worked out from a command stream may be off."""


@dataclass(frozen=True)
class Share:
    """The stages whose costs are read from a program, and the backend that each was built for."""

    program: Program
    backends: Mapping[str, str]


def _rated_backend(device: Device, backend: str) -> str:
    """The backend whose rates apply: a profile need not list every library of CPU kernels."""
    if backend in device.backends:
        return backend
    return "portable" if "portable" in device.backends else device.cpu_backend


def _counts(operators: Sequence[Operator]) -> dict[str, float]:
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
    backend = _rated_backend(
        device, str(config.get("backend.io")) if op.backend == IO else op.backend
    )
    cycles = np.array([[Ledger(device, (), {}).cycles(backend, _counts([op])).value]])
    return float(physics.seconds(cycles, (("", backend),), Batch.of([config]), device)[0, 0])


def _add_quantizing(ledger: Ledger, when: Config, backend: str, counts: dict[str, float]) -> None:
    """By a backend's own kernels, or for `IO` by those that `backend.io` chooses."""
    for chosen in ledger.each("backend.io") if backend == IO else [{}]:
        worker = _rated_backend(ledger.device, str(chosen.get("backend.io", backend)))
        ledger.work("io", worker, {**when, **chosen}, counts)


def charge(
    ledger: Ledger, when: Config, shares: Sequence[Share], outline: Outline | None = None
) -> None:
    """Enter each share's stages, apart from what an NPU's compiler estimates.

    With an `outline` the shares are composed, so the seams between backends are worked out too.
    """
    planned = _add_seams(ledger, when, outline, shares) if outline else []
    for share in shares:
        program = share.program
        for note in program.notes:
            ledger.note(note)
        by_stage = _by_stage(program)
        calls, needs = _calls(program), _planned(program, by_stage)
        for stage, backend in share.backends.items():
            here = ledger.on(when, stage, backend)
            own = [op for op in by_stage[stage] if outline is None or op.origin != SEAM]
            _add_operators(ledger, stage, here, own, estimated=bool(program.graphs))
            ledger.store(stage, here, program.overhead * len(own) / len(program.operators))
            if stage in calls:
                ledger.hand_over(here, calls[stage][1], calls[stage][0])
            planned.append((here, needs[stage]))
    ledger.hold_largest(when, "arena", "tensors", planned)


def _by_stage(program: Program) -> dict[str, list[Operator]]:
    found: dict[str, list[Operator]] = defaultdict(list)
    for op in program.operators:
        found[op.stage].append(op)
    return found


def _add_operators(
    ledger: Ledger, stage: str, when: Config, operators: list[Operator], estimated: bool
) -> None:
    groups: dict[tuple[str, str], list[Operator]] = defaultdict(list)
    for op in operators:
        part = "conversion" if op.converts else "io" if op.is_glue else stage
        groups[part, op.backend].append(op)
    for (part, backend), group in groups.items():
        if part == "io":
            _add_quantizing(ledger, when, backend, _counts(group))
            continue
        worker = _rated_backend(ledger.device, backend)
        count = len(group) if part == stage else 0
        if backend == "npu" and estimated:
            ledger.add(Cost(part, worker, when, operators=count))
            continue
        if cycles := sum(op.cycles for op in group):
            scale, _, assumed = ledger.cycle_scale()
            piece = Cost(part, worker, when, cycles * scale, operators=count, spread=_COARSE)
            ledger.add(replace(piece, assumed=assumed))
        else:
            ledger.work(part, worker, when, _counts(group), count)
        tensors = [t for op in group for t in (*op.inputs, *op.outputs)]
        ledger.traffic(part, worker, when, "arena", sum(t.size for t in tensors if not t.constant))
        ledger.traffic(part, worker, when, "weights", weight_bytes(group))
    on_npu = [op for op in operators if op.backend == "npu"]
    others = [op for op in operators if op.backend != "npu"]
    ledger.hold(stage, "cpu", when, "weights", weight_bytes(others))
    ledger.hold(stage, "npu", when, "weights", 0 if estimated else weight_bytes(on_npu))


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
    return {stage: (calls[stage], copied[stage] if program.copies_io else 0) for stage in stages}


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


def _add_seams(
    ledger: Ledger, when: Config, outline: Outline, shares: Sequence[Share]
) -> list[Need]:
    """Enters their time, and returns their memory. `when` holds the layout, if there is one."""
    needs: list[Need] = []
    order = [stage.name for stage in outline.stages]
    programs = {pair: share.program for share in shares for pair in share.backends.items()}
    for link in outline.links:
        needs += _add_conversion(ledger, when, link)
        if link.source and link.target:
            span = order[order.index(link.source) : order.index(link.target) + 1]
            needs += _add_requantizing(ledger, when, link, span, programs)
            needs += _add_requantizing(ledger, when, link, span[::-1], programs)
    for before, stage in pairwise(order):
        program = programs.get((stage, "npu"))
        if program and _continues(program, stage):
            for here in _left(ledger, when, [stage, before], "npu"):
                ledger.hand_over(here, 0)
    return needs


def _add_conversion(ledger: Ledger, when: Config, link: Link) -> Iterator[Need]:
    """The CPU reorders a tensor that one side has in NCHW and the other in NHWC."""
    layout = str(when.get("layout", ""))

    def sides(stage: str) -> list[tuple[Config, bool]]:
        if not stage:
            return [({}, layout == "channels_last")]
        knob = f"backend.{stage}"
        return [({knob: b}, is_channels_last(str(b), layout)) for b in ledger.space[knob]]

    for (one, first), (other, second) in product(sides(link.source), sides(link.target)):
        if link.tensor.has_layout and first != second:
            here, worker = {**when, **one, **other}, _rated_backend(ledger.device, "portable")
            ledger.work(
                "conversion", worker, here, {"element": link.tensor.elements, "operator": 1}
            )
            yield here, 2 * link.tensor.size


def _add_requantizing(
    ledger: Ledger,
    when: Config,
    link: Link,
    span: list[str],
    programs: Mapping[tuple[str, str], Program],
) -> Iterator[Need]:
    """Backends pass each other floats, so the first stage of `span` converts what was int8."""
    size = link.tensor.elements
    for (stage, backend), program in programs.items():
        if stage == span[0] and _is_int8(program, link):
            for here in _left(ledger, when, span, backend):
                kernels = IO if backend == "npu" else backend
                _add_quantizing(ledger, here, kernels, {"quantize": size, "operator": 1})
                if backend == "npu":
                    ledger.hand_over(here, size, times=0)
                if backend == "npu" and link.tensor.has_layout and when.get("layout") == "npu":
                    ledger.work(stage, "npu", here, {"element": size})
                yield here, size + link.tensor.size


def _left(ledger: Ledger, when: Config, span: list[str], backend: str) -> Iterator[Config]:
    """The ways in which stages that begin on a backend do not all stay on it, each once."""
    here = dict(when)
    for stage, following in pairwise(span):
        here[f"backend.{stage}"] = backend
        for other in ledger.space[f"backend.{following}"]:
            if other != backend:
                yield {**here, f"backend.{following}": other}


def _is_int8(program: Program, link: Link) -> bool:
    made = {t.name for op in program.operators if op.stage == link.source for t in op.outputs}
    return any(
        tensor.name in made and tensor.itemsize == 1 and tensor.elements == link.tensor.elements
        for op in program.operators
        if op.stage == link.target
        for tensor in op.inputs
    )


def _continues(program: Program, stage: str) -> bool:
    """Whether the stage's first call to the NPU is one that an earlier stage made."""
    on_npu = [op for op in program.operators if op.backend == "npu"]
    first = next((op.partition for op in on_npu if op.stage == stage), None)
    return next((op.stage for op in on_npu if op.partition == first), stage) != stage
