"""What it costs to change backend between stages, which no lowering for one backend shows."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise, product

from targets.knobs import Config
from targets.models.charges import Share, add_quantizing, rated_backend
from targets.models.ledger import Ledger, Need
from targets.models.program import IO, Link, Program
from targets.models.request import Outline, is_channels_last


def add_seams(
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
            here, worker = {**when, **one, **other}, rated_backend(ledger.device, "portable")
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
                add_quantizing(ledger, here, kernels, {"quantize": size, "operator": 1})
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
