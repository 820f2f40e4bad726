"""What the rest of the program asks of a model, whatever file it came from."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from power.notice import Notice
from targets.costs import Costs
from targets.knobs import Config, Knob


@dataclass(frozen=True)
class Build:
    """One configuration, really compiled. With a `failure` it must not be shipped."""

    file: Path | None = None
    costs: Costs | None = None
    """They are of this configuration alone, so no piece has a `when`."""
    sqnr_db: float | None = None
    failure: Notice | None = None
    warnings: tuple[Notice, ...] = ()


class Model(Protocol):
    """A model on one device."""

    compiles: bool
    """Whether `build` gives anything. A table of stages has nothing to compile."""

    def knobs(self) -> tuple[Knob, ...]:
        """List its backend, layout and memory knobs with every legal value, the default first."""

    def costs(self, knobs: tuple[Knob, ...]) -> Costs:
        """Cost the space of these knobs, which include the clocks and the user's own."""

    def build(self, config: Config, folder: Path) -> Build | None:
        """Compile and check one configuration into `folder`; None if there is nothing to build."""

    def conditions(self) -> Mapping[str, str]:
        """Return hashes of its files and versions of its tools, by readable name."""
