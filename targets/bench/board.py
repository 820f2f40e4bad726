"""What the bench asks of a board, whichever protocol it speaks."""

import time
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass

from power.errors import MeasurementError
from targets.bench.link import Link
from targets.bench.settings import BenchSettings
from targets.knobs import Config, Value
from targets.trial.report import Report
from targets.trial.template import agrees, respelled, written

ASK_AGAIN_S = 0.3
"""A board that is starting, or whose UART is asleep, loses what it is sent."""


class SilenceError(MeasurementError):
    """The board did not answer in time."""

    code = "no_answer"


@dataclass(frozen=True)
class Schedule:
    """One run of frames."""

    warmup: int
    frames: int
    period: float | None
    frame_seconds: float
    """From one frame's start to the next, as far as that is known."""

    @property
    def seconds(self) -> float:
        return (self.warmup + self.frames) * self.frame_seconds


class Board(ABC):
    marks_frames = True
    """Whether the marker is high during each inference, rather than pulsed around all."""
    takes_frames = True
    """Whether it runs as many frames as it is asked to."""
    shortest_run = 0.15
    waking: str | None = None
    """What wakes its UART and asks nothing, if a line end will not do."""

    def __init__(self, link: Link, settings: BenchSettings) -> None:
        self.link, self.settings = link, settings

    @abstractmethod
    def greet(self) -> str:
        """Ask once, briefly, who it is. SilenceError if it does not say."""

    def apply(self, config: Config, optional: Collection[str]) -> None:  # noqa: B027
        """Set run-time knobs. The firmware need not know the `optional` ones."""

    @abstractmethod
    def run(self, plan: Schedule, config: Config) -> Report: ...

    def read_back(self, config: Config) -> set[str]:
        """Check the settings that the firmware can tell, and give their names."""
        return set()

    def spoken(self, config: Config) -> Config:
        return respelled(config, self.settings.values)

    def patience(self, plan: Schedule) -> float:
        return self.settings.timeout + 1.5 * plan.seconds

    def say(self, text: str, end: str) -> None:
        if self.settings.wake:
            self.link.send("", self.waking or end)
            self.link.discard(self.settings.wake)
        self.link.send(text, end, self.settings.character_gap or 0.0)


class FreeRunning(Board):
    """Firmware that runs its frames unasked. All is learnt from the meter."""

    takes_frames = False

    def greet(self) -> str:
        return "free-running firmware"

    def run(self, plan: Schedule, config: Config) -> Report:
        time.sleep(plan.seconds + 2 * plan.frame_seconds)
        return Report()


def check_setting(name: str, wanted: Value, found: str) -> None:
    """Worth a retry, since a board that restarts unseen also forgets its settings."""
    if not agrees(name, wanted, found):
        raise MeasurementError(
            f"{name} was set to {written(name, wanted)} but reads back as {found[:40]}"
        )
