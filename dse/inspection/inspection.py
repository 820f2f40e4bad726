"""Compiles one configuration and gathers what is known of it."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from dse.study.file import load_study
from dse.study.knobs import KnobReader
from power.errors import InputError
from targets.device import Device, load_device
from targets.estimate.estimate import Estimate
from targets.knobs import MEMORIES, Config, Knob, Value, is_own, knob_kind
from targets.model import Model
from targets.models import ModelSettings, load_model
from targets.models.costing.charges import operator_seconds
from targets.models.program import Operator
from targets.models.sources.compiled import Compiled, CompiledModel
from targets.result import Result
from targets.workload import Workload


@dataclass(frozen=True)
class Subject:
    device: Device
    settings: ModelSettings
    model: Model


@dataclass(frozen=True)
class Inspection:
    subject: Subject
    config: Config
    compiled: Compiled
    result: Result
    """A build that must not be shipped has one too, as far as it can be costed."""
    obstacle: str | None = None
    npu_cycles: int | None = None

    @property
    def failure(self) -> str | None:
        return self.compiled.failure or self.obstacle or self.result.failure

    @property
    def operators(self) -> list[Operator]:
        """List the model's own operators, without what lowering added around them."""
        return [op for op in self.all_operators if not op.is_glue]

    @property
    def glue(self) -> list[Operator]:
        return [op for op in self.all_operators if op.is_glue]

    @property
    def delegated(self) -> list[Operator]:
        return [op for op in self.operators if op.partition is not None]

    @property
    def partitions(self) -> int:
        return len({op.partition for op in self.delegated})

    @property
    def fallbacks(self) -> list[Operator]:
        return [op for op in self.operators if op.reason]

    def value(self, figure: str) -> float | None:
        found = self.result.figures.get(figure)
        return found.value if found else None

    def seconds(self, op: Operator) -> float | None:
        """Return an operator's time without waiting for memory. It is unknown inside an NPU."""
        return operator_seconds(self.subject.device, self.config, op)

    @property
    def all_operators(self) -> tuple[Operator, ...]:
        return self.compiled.program.operators if self.compiled.program else ()


def subject_of(source: str, profile: str | None) -> Subject:
    """Load a model's source as in a study file, or a study file."""
    if source.lower().endswith(".toml"):
        study = load_study(Path(source), device=profile)
        if study.model is None:
            raise InputError(f"{source}: has no [model] to inspect; add one, or name a model file")
        settings, folder, device = study.model, study.path.parent, study.device
    else:
        # As in a study, the model's function runs in its own folder.
        settings, folder = ModelSettings(source=Path(source).name or "."), Path(source).parent
        device = load_device(profile) if profile else None
    if device is None:
        raise InputError("--device: name the device to compile for; dse devices lists them")
    return Subject(device, settings, load_model(settings, device, folder))


def inspect(subject: Subject, written: Mapping[str, str]) -> Inspection:
    """Default to the best backend, the fastest clocks, and the first memories that it fits in."""
    reader = KnobReader("--set", subject.device, subject.model.knobs())
    knobs = tuple(reader.offered.values())
    config = {knob.name: knob.values[-1 if knob_kind(knob.name).is_number else 0] for knob in knobs}
    if "unused_domains" in config:
        config["unused_domains"] = "off"
    own = {name for name in written if name in config and is_own(name)}
    chosen = reader.settings({k: text for k, text in written.items() if k not in own}, knobs)
    chosen |= {name: _argument(written[name]) for name in own}
    first = examine(subject, config | chosen)
    if first.obstacle:
        free = [knob for knob in knobs if knob.name in MEMORIES and knob.name not in chosen]
        for values in product(*(knob.values for knob in free)):
            place = {knob.name: value for knob, value in zip(free, values, strict=True)}
            found = examine(subject, config | chosen | place)
            if not (found.obstacle or found.result.failure):
                return found
    return first


def examine(subject: Subject, config: dict[str, Value]) -> Inspection:
    model, cycles = subject.model, None
    knobs = tuple(Knob(name, (value,)) for name, value in config.items())
    if isinstance(model, CompiledModel):
        compiled = model.compile(config)
        cycles = model.npu_cycles(compiled, config)
    else:
        compiled = Compiled(costs=model.costs(knobs))
    if compiled.costs is None:
        return Inspection(subject, config, compiled, Result(failure=compiled.failure))
    # How far a model is from fitting is worth knowing, so it is estimated despite obstacles.
    met = (o.reason for o in compiled.costs.obstacles if o.when.items() <= config.items())
    estimate = Estimate(subject.device, replace(compiled.costs, obstacles=()), Workload(), knobs)
    return Inspection(subject, config, compiled, estimate.explain(config), next(met, None), cycles)


def _argument(text: str) -> Value:
    """Read an argument of the model's function as a number or a truth value, or else as text."""
    try:
        value = tomllib.loads(f"value = {text.lower()}")["value"]
    except (ValueError, RecursionError):
        return text
    return value if isinstance(value, int | float) else text
