"""What a run stores, field by field, in format 3. A change here is a change of format.

The classes in memory may change freely: each schema says how it is made from one, and back.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from dse.judging.budget import Budget, Limit
from dse.results.plan import Plan, Record, Task
from power.notice import Notice
from targets.costs import Cost, Costs, Obstacle, Stage
from targets.evidence import Evidence, Subject
from targets.kinds import KINDS
from targets.knobs import CLOCKS, Knob
from targets.result import Figure, Result
from targets.workload import Workload

FORMAT = 3

_Value = str | int | float | bool
_Finite = Annotated[float, Field(gt=-1e200, lt=1e200)]
_Amount = Annotated[float, Field(ge=0, lt=1e100)]
_Role = Literal["search", "seed", "reference", "sign_off", "build", "incident", "corner"]


class Stored(BaseModel):
    model_config = ConfigDict(from_attributes=True, extra="forbid")

    @classmethod
    def of(cls, value: object) -> Self:
        """Take each field from the attribute of the same name."""
        return cls.model_validate(value)

    def make(self, kind: Any) -> Any:
        """Construct the class in memory from these fields."""
        return kind(**{name: _loaded(value) for name, value in self})

    def load(self) -> Any:
        return self.make(_CLASSES[type(self)])


def _loaded(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_loaded, value))
    if isinstance(value, dict):
        return {key: _loaded(item) for key, item in value.items()}
    return value.load() if isinstance(value, Stored) else value


class _Notice(Stored):
    code: str
    text: str
    line: str = ""


class _Knob(Stored):
    name: str
    values: tuple[_Value, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _clocks_are_hertz(self) -> Self:
        if self.name in CLOCKS and not all(0 < float(value) < 1e15 for value in self.values):
            raise ValueError("a clock is no frequency")
        return self


class _Limit(Stored):
    figure: str
    value: _Finite
    floor: bool
    is_period: bool
    unit: str = ""


class _Budget(Stored):
    limits: tuple[_Limit, ...]
    minimize: str | None
    margin: float = Field(ge=0, lt=1)
    maximize: str | None = None


class _Workload(Stored):
    period: _Amount | None
    other_work: _Amount
    always_on: _Amount
    peak_window: _Amount
    sample_rate: _Amount | None = None
    work_by_knob: dict[str, dict[str, _Amount]] = {}
    fft_work: dict[str, _Amount] = {}


class _Stage(Stored):
    name: str
    after: tuple[str, ...]


class _Cost(Stored):
    part: str
    backend: str
    when: dict[str, _Value]
    # A piece may be a difference from another that applies with it, and so be negative.
    cycles: _Finite
    memory_s: _Finite
    memory_j: _Finite
    ram: _Finite
    flash: _Finite
    operators: int
    spread: _Amount
    assumed: tuple[str, ...]
    fused_into: str = ""


class _Obstacle(Stored):
    when: dict[str, _Value]
    reason: str


class _Costs(Stored):
    stages: tuple[_Stage, ...]
    pieces: tuple[_Cost, ...]
    obstacles: tuple[_Obstacle, ...]
    notes: tuple[str, ...]


class _Figure(Stored):
    value: _Finite
    low: float
    high: float
    provenance: Literal["measured", "imported", "simulated", "estimated"]


class _Evidence(Stored):
    subject: Subject
    state: Literal["checked", "missing", "unchecked"]
    text: str


class _Result(Stored):
    figures: dict[str, _Figure]
    failure: _Notice | None
    notices: tuple[_Notice, ...]
    files: dict[str, str]
    costs: _Costs | None = None
    evidence: tuple[_Evidence, ...] = ()
    achieved: dict[str, float] = {}
    noise: dict[str, float] = {}
    units: dict[str, str] = {}
    unseen: _Amount = 0.0
    output: str | None = None


class StoredTask(Stored):
    config: dict[str, _Value]
    role: _Role
    repeat: str
    corner: dict[str, _Value] = {}
    watch: bool = False


class StoredRecord(Stored):
    config: dict[str, _Value]
    result: _Result
    role: _Role
    bench: str
    folder: str
    seconds: float
    board: str = ""
    date: str = ""
    corner: dict[str, _Value] = {}
    round: str = ""


class StoredCopy(Stored):
    """This is records.json, a bench's copy of a shared database."""

    series: dict[str, tuple[StoredRecord, ...]]


class StoredHeader(Stored):
    """This describes the arrays of results.npz, in which one corner's rows follow another's."""

    series: str
    knobs: tuple[_Knob, ...]
    figures: tuple[str, ...]
    failures: tuple[_Notice, ...]
    builds: tuple[StoredRecord, ...]


class StoredPlan(Stored):
    """This is run.json."""

    name: str
    source: str
    kind: Literal["estimate", "table", "bench", "command"]
    budget: _Budget
    workload: _Workload
    knobs: tuple[_Knob, ...]
    rules: tuple[dict[str, tuple[_Value, ...]], ...]
    conditions: dict[str, str]
    period_binds: bool
    judged_period: _Amount | None = None
    profile: str | None
    costs: _Costs | None
    compiled: bool
    offered: tuple[_Knob, ...]
    battery_j: float | None
    notices: tuple[_Notice, ...]
    storage: Literal["arrays", "sqlite", "shared"]
    ending: str
    version: str
    repeats: int = 1
    board: str = ""
    series_name: str = ""
    round: str = ""
    is_finished: bool = False
    database: str = Field(default="", pattern=r"^\w*$")
    readings: tuple[str, ...] = ()
    units: dict[str, str] = {}
    scored: bool = False
    corners: tuple[dict[str, _Value], ...] = ()
    by_hand: tuple[str, ...] = ()
    chips: tuple[Annotated[str, Field(pattern=r"^\w[\w.-]*$")], ...] = ()

    @field_validator("kind", mode="before")
    @classmethod
    def _by_name(cls, kind: Any) -> Any:
        return getattr(kind, "name", kind)

    def load(self) -> Any:
        return self.model_copy(update={"kind": KINDS[self.kind]}).make(Plan)


_CLASSES: dict[type[Stored], type] = {
    _Notice: Notice, _Knob: Knob, _Limit: Limit, _Budget: Budget, _Workload: Workload,
    _Stage: Stage, _Cost: Cost, _Obstacle: Obstacle, _Costs: Costs, _Figure: Figure,
    _Evidence: Evidence, _Result: Result, StoredTask: Task, StoredRecord: Record,
    StoredCopy: dict, StoredHeader: dict,
}  # fmt: skip
