"""What the simulated meters share: a load, a sample clock and faults."""

import re
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from power.simulators.server import Endpoint, UnpluggedError
from power.trace import Floats

Pins = NDArray[np.integer[Any]]
Load = Callable[[Floats], tuple[Floats, Pins]]
"""A load maps rising times, by `time.perf_counter`, to amperes and logic pins (D0 is bit 0)."""


def pulses(
    active: float = 10e-3, sleep: float = 0.1e-3, length: float = 2e-3, period: float = 5e-3
) -> Load:
    """Make a burst of current in every period, with D0 high during it."""

    def load(times: Floats) -> tuple[Floats, Pins]:
        busy = times % period < length
        return np.where(busy, active, sleep), busy.astype(np.uint8)

    return load


@dataclass(frozen=True)
class Faults:
    """The first four strike `after` seconds into every capture."""

    lose_samples: int = 0
    lose_bytes: int = 0
    silence: bool = False
    unplug: bool = False
    after: float = 0.03
    stale: bool = False
    """It is still streaming for a program that was killed."""
    split: bool = False
    """Replies come a few bytes at a time."""


class Simulator(Endpoint):
    """Samples are timed by count, so one that is starved of CPU time catches up."""

    rate: float
    voltage = 0.0
    powered = False
    """Current can reach the board only while this is set."""

    def __init__(self, load: Load, gain: float, faults: Faults, seed: int) -> None:
        self.load, self.gain, self.faults = load, gain, faults
        self.random = np.random.default_rng(seed)
        self.splits_replies = faults.split
        self.captures = 0
        self.started: float | None = None
        self.taken = 0

    @abstractmethod
    def encode(self, numbers: Pins, current: Floats, pins: Pins) -> bytes:
        """Return the bytes for these samples of the capture."""

    def connect(self, now: float) -> bytes:
        if self.faults.stale:
            self.started, self.taken = now - 0.05, 0
        return b""

    def begin(self, now: float) -> None:
        self.captures += 1
        self.started, self.taken = now, 0

    def sense(self, times: Floats) -> tuple[Floats, Pins]:
        current, pins = self.load(times)
        return current * self.gain * self.powered, pins

    def sense_finely(self, times: Floats, points: int) -> tuple[Floats, Pins]:
        """Give each sample a row of points across the time that it lasts."""
        offsets = ((np.arange(points) + 0.5) / points - 0.5) / self.rate
        current, pins = Simulator.sense(self, (times[:, None] + offsets).ravel())
        return current.reshape(-1, points), pins.reshape(-1, points)

    def stream(self, now: float) -> bytes:
        if self.started is None or (due := int((now - self.started) * self.rate)) <= self.taken:
            return b""
        numbers, self.taken = np.arange(self.taken, due), due
        current, pins = self.sense(self.started + (numbers + 0.5) / self.rate)
        faults = self.faults
        strike = round(faults.after * self.rate)
        if not self.captures or due <= strike:
            return self.encode(numbers, current, pins)
        if faults.unplug:
            raise UnpluggedError
        early = numbers < strike
        late = (numbers >= strike + faults.lose_samples) & (not faults.silence)
        before = self.encode(numbers[early], current[early], pins[early])
        after = self.encode(numbers[late], current[late], pins[late])
        return before + after[faults.lose_bytes if numbers[0] <= strike else 0 :]


class LineSimulator(Simulator):
    """Its commands are lines of text."""

    _pending = b""

    @abstractmethod
    def answer(self, line: str, now: float) -> bytes: ...

    def receive(self, data: bytes, now: float) -> bytes:
        *lines, self._pending = re.split(rb"[\r\n]", self._pending[:1000] + data)
        texts = [line.decode(errors="replace").strip() for line in lines]
        return b"".join(self.answer(text, now) for text in texts if text)
