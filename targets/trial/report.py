"""What a board or a benchmark program says about its frames, and the figures that follow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Self

from power.errors import MeasurementError
from power.notice import Notice
from power.provenance import Provenance
from targets.figures import is_figure, kind_of, unit_of
from targets.knobs import Config
from targets.pooling import pooled
from targets.result import Figure
from targets.trial.pattern import Readings, to_si

_UNSEEN_FRAMES = 10
"""A worse frame may not have shown yet: allow this many times (worst - mean) / frames."""


@dataclass(frozen=True)
class Timing:
    """Of some frames, in seconds."""

    mean: float
    worst: float | None
    """None if only the mean is known."""
    frames: int = 1
    resolution: float = 0.0

    @classmethod
    def of(cls, seconds: Sequence[float]) -> Self:
        return cls(fmean(seconds), max(seconds), len(seconds))

    @property
    def longest(self) -> float:
        return self.mean if self.worst is None else self.worst

    def mean_figure(self, provenance: Provenance) -> Figure:
        spread = self.resolution + (self.longest - self.mean) * min(2 / self.frames**0.5, 1)
        return Figure(self.mean, max(self.mean - spread, 0.0), self.mean + spread, provenance)

    def worst_figure(self, provenance: Provenance) -> Figure:
        unseen = (self.longest - self.mean) * min(_UNSEEN_FRAMES / self.frames, 1)
        low, high = self.longest - self.resolution, self.longest + self.resolution + unseen
        return Figure(self.longest, max(low, 0.0), high, provenance)


@dataclass(frozen=True)
class Report:
    times: Mapping[str, Timing] = field(default_factory=dict)
    """By figure: `latency`, `wake`, `inference`, `time.<part>`."""
    values: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """The readings of its other figures, in SI."""
    output: str | None = None
    notices: tuple[Notice, ...] = ()

    @classmethod
    def of(cls, readings: Readings, config: Config, warmup: int = 0) -> Self:
        """A time that is read once sums up the run: the worst `latency`, or else a mean."""
        times, values = {}, {}
        for name in filter(is_figure, readings):
            numbers = [to_si(name, text, config) for text in readings[name]]
            kept = numbers[warmup:] or numbers[-1:]
            if unit_of(name)[1] != "time":
                values[name] = numbers if kind_of(name).pooling == "worst" else kept
            elif len(numbers) > 1 or name == "latency":
                times[name] = Timing.of(kept)
            else:
                times[name] = Timing(kept[0], None)
        return cls(times, values, readings["output"][-1] if "output" in readings else None)

    @property
    def latency(self) -> Timing | None:
        """As given, or else the sum of its parts' worst."""
        if "latency" in self.times or "inference" not in self.times:
            return self.times.get("latency")
        inference = self.times["inference"]
        parts = [self.times[n] for n in ("wake", "time.other_work", "inference") if n in self.times]
        worst = None if inference.worst is None else sum(part.longest for part in parts)
        resolution = sum(part.resolution for part in parts)
        return Timing(sum(part.mean for part in parts), worst, inference.frames, resolution)

    def figures(self, provenance: Provenance) -> dict[str, Figure]:
        latency = self.latency
        if latency is None:
            raise MeasurementError("no latency: none was reported, and no marker pin shows it")
        if not latency.longest > 0:
            raise MeasurementError("the reported latency is zero; is the timer running?")
        figures = {name: timing.mean_figure(provenance) for name, timing in self.times.items()}
        if "wake" in figures:
            figures["time.wake"] = figures["wake"]
        for name, readings in self.values.items():
            figures[name] = pooled(name, [Figure.exact(value, provenance) for value in readings])
        return figures | {"latency": latency.worst_figure(provenance)}

    def doubts(self) -> list[Notice]:
        if self.latency is None or self.latency.worst is not None:
            return list(self.notices)
        mean_only = Notice("mean_latency", "latency is a mean: the worst frame is not reported")
        return [*self.notices, mean_only]
