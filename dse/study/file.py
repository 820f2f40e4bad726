"""Reads a study file, or makes a study of a bare table and the command line."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from dse.judging.budget import Budget, BudgetSettings, Overrides
from dse.results.plan import Kind
from dse.sampler.problem import Aim
from dse.store.folder import PLAN_FILE
from power.errors import InputError, choices_hint
from power.quantities import parse, split
from power.settings import RelativePath, S, Seconds, Section, Volts, quantity, read_section
from targets.device import Device, load_device
from targets.tomlfile import parse_toml, read_text
from targets.workload import Workload

KINDS: tuple[Kind, ...] = ("estimate", "table", "bench", "command")
_MODELS = (".py", ".pt", ".pt2", ".pte", ".tflite", ".onnx")


class _Workload(Section):
    period: Seconds | None = None
    other_work: Annotated[float, quantity("cycles", zero=True)] = 0.0
    always_on: Annotated[float, quantity("power", zero=True)] = 0.0
    peak_window: Seconds = Workload.peak_window


class _Device(Section):
    profile: str


class _Estimate(Section):
    kind: str = "estimate"


class _Battery(Section):
    capacity: str
    voltage: Volts | None = None

    @model_validator(mode="after")
    def _gives_energy(self) -> Self:
        if self.joules <= 0:
            raise ValueError("capacity must be above zero")
        return self

    @property
    def joules(self) -> float:
        found = split(self.capacity)
        if found and found[1].dimension == "energy":
            return found[0]
        coulombs = parse(self.capacity, "charge", "capacity")
        if self.voltage is None:
            raise ValueError('a capacity in mAh needs the battery\'s voltage, like "3 V"')
        return coulombs * self.voltage


class SearchSettings(Section):
    aim: Aim = "best"
    start_from: RelativePath | None = None
    """A table of earlier measurements."""
    repeats: int = Field(default=3, ge=1, le=100)
    """How often each finalist is measured again."""


class _File(Section):
    format: Literal[1] = 1
    budget: BudgetSettings = BudgetSettings()
    workload: _Workload = _Workload()
    model: dict[str, Any] | None = None
    device: _Device | None = None
    space: dict[str, Any] = {}
    target: dict[str, Any] = {}
    meter: dict[str, Any] | None = None
    search: SearchSettings = SearchSettings()
    battery: _Battery | None = None


@dataclass(frozen=True)
class Study:
    """What the user asked. `sections` are read by the parts that they configure."""

    path: Path
    kind: Kind
    budget: Budget
    workload: Workload
    """Its period is None unless the user stated one."""
    device: Device | None = None
    sections: Mapping[str, Mapping[str, Any] | None] = field(default_factory=dict)
    search: SearchSettings = field(default_factory=SearchSettings)
    battery_j: float | None = None

    @property
    def name(self) -> str:
        generic = self.path.stem.lower() == "study"
        return self.path.absolute().parent.name or "study" if generic else self.path.stem

    def required(self, kind: type[S], name: str) -> S:
        return read_section(kind, self.sections[name], str(self.path), name, self.path.parent)

    def section(self, kind: type[S], name: str) -> S | None:
        return None if self.sections.get(name) is None else self.required(kind, name)


def load_study(
    path: Path,
    overrides: Overrides | None = None,
    device: str | None = None,
    table: Mapping[str, Any] | None = None,
) -> Study:
    """`device` and `table` (keys of a table's [target]) come from the command line."""
    if (path / PLAN_FILE).is_file():
        raise InputError(
            f"{path}: is a run; dse best shows it, and dse run STUDY --out {path} resumes it"
        )
    if path.suffix.lower().partition(":")[0] in _MODELS:
        raise InputError(
            f"{path}: is a model; give it to dse inspect, or name it in a study's [model] "
            "(dse init --example denoiser writes one)"
        )
    if path.is_dir():
        path = path / "study.toml"
    if not path.is_file():
        raise InputError(f"{path}: no such file; dse init writes a study to start from")
    if path.suffix.lower() == ".toml":
        study = _from_file(path, device is not None)
    else:
        sections = {"target": {"kind": "table", "path": path.name}}
        study = Study(path, "table", Budget(), Workload(), sections=sections)
    if table:
        if study.kind != "table":
            raise InputError(
                f"{path}: --column, --sheet, --decimal and --voltage are only for tables"
            )
        target = {**(study.sections["target"] or {}), **table}
        study = replace(study, sections={**study.sections, "target": target})
    overrides = overrides or Overrides()
    return replace(
        study,
        budget=study.budget.updated(overrides.budget),
        workload=replace(study.workload, period=overrides.period or study.workload.period),
        device=study.device if device is None else load_device(device),
    )


def _from_file(path: Path, other_device: bool) -> Study:
    where = str(path)
    file = read_section(_File, parse_toml(read_text(path), where), where, folder=path.parent)
    kind = str(file.target.get("kind", "estimate")).strip().lower()
    if kind not in KINDS:
        raise InputError(f"{where}: target.kind: unknown kind {kind}; {choices_hint(kind, KINDS)}")
    if kind == "estimate":
        read_section(_Estimate, file.target, where, "target")
    device = None
    if file.device and not other_device:
        device = load_device(file.device.profile, path.parent, f"{where}: device.profile")
    sections = {
        "model": file.model,
        "space": file.space,
        "target": file.target | {"kind": kind},
        "meter": file.meter,
    }
    return Study(
        path,
        kind,
        file.budget.budget(),
        Workload(**dict(file.workload)),
        device,
        sections,
        file.search,
        file.battery.joules if file.battery else None,
    )
