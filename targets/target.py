"""What the search asks of anything that can try a configuration."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import Self

from targets.costs import Costs
from targets.device import Device
from targets.knobs import Config, Knob
from targets.model import Model
from targets.result import Result
from targets.workload import Workload


@dataclass(frozen=True)
class Context:
    """What a target is told about its study."""

    folder: Path
    """The study file's folder, in which the user's commands run."""
    work: Path
    """A folder that the target may fill with images and logs. It lasts as long as the run."""
    knobs: tuple[Knob, ...]
    workload: Workload
    device: Device | None = None
    model: Model | None = None
    costs: Costs | None = None
    seed: int = 0


class Target(ABC):
    """Constructing one touches no hardware: `with target:` opens it, and always closes it."""

    build_knobs: frozenset[str] = frozenset()
    """The knobs that need a new image."""
    trial_seconds: float = 0.0
    image_seconds: float = 0.0
    """First guesses of what a trial and a new image take."""

    @abstractmethod
    def evaluate(self, config: Config, folder: Path, *, thorough: bool = False) -> Result:
        """Try one configuration, leaving its trace and transcript in `folder` (made on demand).

        A fault of this trial is a failed Result. BenchError means that no trial can work.
        `thorough` asks for sign-off quality.
        """

    @abstractmethod
    def conditions(self) -> Mapping[str, str]:
        """Everything of its own on which figures depend, as text or hashes, by readable name.

        Stored trials are reused only while these stay the same. Ports and paths are not among
        them, since a run may move to another machine.
        """

    def check(self, config: Config, folder: Path) -> dict[str, str]:
        """Prove the open target on one configuration: what was checked, and what was found."""
        return {}

    def open(self) -> None:  # noqa: B027 - most targets hold nothing
        """Take hold of ports and processes."""

    def close(self) -> None:  # noqa: B027
        """Release them, also after an `open` that failed half way."""

    def __enter__(self) -> Self:
        try:
            self.open()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        self.close()
