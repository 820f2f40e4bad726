"""What the worker that holds torch is asked, and what it answers."""

from dataclasses import dataclass, field

from targets.costs import Stage
from targets.knobs import Value
from targets.models.program import Link, Program

PTE = "model.pte"


@dataclass(frozen=True)
class Source:
    """Paths are relative to the folder that the worker runs in."""

    file: str
    function: str
    stages: tuple[str, ...] = ()
    calibration: str | None = None
    arguments: dict[str, Value] = field(default_factory=dict)


@dataclass(frozen=True)
class Outline:
    parameters: dict[str, Value | None]
    """The arguments of the function that builds the model, with their defaults."""
    stages: tuple[Stage, ...]
    links: tuple[Link, ...]
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Request:
    source: Source
    backends: dict[str, str]
    """By stage."""
    layout: str
    cpu: str
    npu: str
    """Its kind; empty when no stage is on it."""
    vela_ini: str = ""
    quantized_io: bool = False
    io: str = "portable"


@dataclass(frozen=True)
class Lowered:
    program: Program
    sqnr_db: float


def is_channels_last(backend: str, layout: str) -> bool:
    """The order of the tensors that enter a stage. CMSIS-NN has kernels for no other."""
    return backend == "cmsis_nn" or (backend == "npu" and layout != "npu")
