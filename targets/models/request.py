"""What the worker that holds torch is asked, and what it answers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from targets.costs import Stage
from targets.knobs import Value
from targets.models.program import Edge, NpuGraph, Operator

PTE = "model.pte"


@dataclass(frozen=True)
class Source:
    """Paths are relative to the folder that the worker runs in."""

    file: str
    function: str
    stages: tuple[str, ...] = ()
    calibration: str | None = None
    arguments: tuple[tuple[str, Value], ...] = ()


@dataclass(frozen=True)
class Outline:
    parameters: dict[str, Value | None]
    """The arguments of the function that builds the model, with their defaults."""
    stages: tuple[Stage, ...]
    edges: tuple[Edge, ...]
    warnings: dict[str, str]
    """Each sentence is under the code of its notice."""


@dataclass(frozen=True)
class Request:
    source: Source
    backends: dict[str, str]
    layout: str
    cpu: str
    quantized_io: bool
    npu: str = ""
    """This is the NPU's kind, if a stage is on it. Its `NpuCompiler` gives the next two."""
    lowering: str = ""
    options: str = ""
    io: str = "portable"

    @property
    def is_simulated(self) -> bool:
        """Tell whether a stage is on an NPU that there is no compiler for."""
        return bool(self.npu) and not self.lowering

    def npu_lowering(self) -> "NpuLowering":
        kind = resolve_name(self.lowering) if self.lowering else NpuLowering
        return kind(self)


class NpuLowering:
    """The part of an NPU's support that needs torch, and so runs in the worker."""

    notes: tuple[str, ...] = ()

    def __init__(self, request: Request) -> None:
        self.request = request

    def lower(self, model: Any, samples: Sequence[Any]) -> Any:
        """Quantize a graph module and delegate it, giving an exported program."""
        raise NotImplementedError

    def run(self, delegate: Any, inputs: Sequence[Any], like: Sequence[Any]) -> Any:
        """Compute a partition's outputs as the NPU would. With None, torch computes them."""
        return None

    def keep_graphs(
        self, delegates: dict[str, Any], operators: Sequence[Operator], folder: Path
    ) -> Iterable[NpuGraph]:
        """Finish the delegates in place, and write what the compiler can estimate to `folder`."""
        return ()


def is_channels_last(backend: str, layout: str) -> bool:
    """Tell whether tensors enter a stage as NHWC. CMSIS-NN has kernels for no other order."""
    return backend == "cmsis_nn" or (backend == "npu" and layout != "npu")
