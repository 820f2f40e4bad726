"""What a run folder remembers of its study, so that it can be read without the study."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from dse.judging.budget import Budget
from dse.space import Rule
from power.digests import digest
from targets.costs import Costs
from targets.knobs import Config, Knob
from targets.result import Result
from targets.workload import Workload

Kind = Literal["table", "estimate", "bench", "command"]
Role = Literal["search", "seed", "reference", "sign_off", "build"]


@dataclass(frozen=True)
class Plan:
    name: str
    source: str
    """The study file or table, relative to the run folder."""
    kind: Kind
    budget: Budget
    workload: Workload
    knobs: tuple[Knob, ...]
    rules: tuple[Rule, ...] = ()
    conditions: Mapping[str, str] = field(default_factory=dict)
    """Everything on which the figures depend: hashes, tool versions and settings."""
    period_binds: bool = True
    """False for a table that names no period: its rows need not fit the one that we guessed."""
    profile: str | None = None
    """The text of the device profile."""
    costs: Costs | None = None
    offered: tuple[Knob, ...] = ()
    """For a table, the knobs with the further values that the study or the device offers."""
    battery_j: float | None = None
    notes: tuple[str, ...] = ()
    storage: Literal["arrays", "sqlite", "shared"] = "arrays"
    """In results.npz, in trials.db, or in a shared database that records.json mirrors."""
    ending: str = ""
    """Why the search stopped."""
    version: str = ""

    @property
    def series(self) -> str:
        """Trials are comparable, and so are reused, only within one series."""
        return digest(dict(self.conditions))


@dataclass(frozen=True)
class Record:
    """One evaluation. Only a `search` or a `seed` is a trial: the other roles repeat one."""

    config: Config
    result: Result
    role: Role = "search"
    bench: str = ""
    folder: str = ""
    """Where its files are, relative to the run folder."""
    seconds: float = 0.0
