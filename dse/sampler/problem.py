"""What a sampler is asked to solve."""

from dataclasses import dataclass, field
from typing import Literal

from dse.judging.budget import Budget
from dse.space import Space
from targets.costs import Costs
from targets.device import Device
from targets.workload import Workload

Aim = Literal["best", "front"]


@dataclass(frozen=True, eq=False)
class Problem:
    space: Space
    budget: Budget
    objective: str
    aim: Aim = "best"
    device: Device | None = None
    costs: Costs | None = None
    workload: Workload = field(default_factory=Workload)
    build_knobs: frozenset[str] = frozenset()
    image_cost: float = 0.0
    """What a new image takes, counted in trials."""

    @property
    def objectives(self) -> list[str]:
        both = self.aim == "front" and self.objective != "latency"
        return ["latency", self.objective] if both else [self.objective]
