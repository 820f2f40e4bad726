"""One generated bench: its hardware, its true figures and its budget, all drawn from a seed."""

import random
from dataclasses import dataclass

from benchmarks.lying.lies import BOARDS, SHELL, SOUND, Lie, lie_of

INSIDE = 0.8
"""A figure that keeps its limit is this share of it."""
POWERS = ("average_power", "active_power", "energy")
JITTER = (1.0, 1.01, 0.99)
"""Frames take these multiples of the mean in turn, so any three of them show the worst."""
WARMUP = 2
"""A tool may drop this many frames, so none of them misbehaves, nor does so short a run."""
RAM = 96 * 1024
PEAK_WINDOW = 2e-3
SLOW_METER = 12
"""A meter with fewer samples than this in a burst counts as slow."""


@dataclass(frozen=True)
class Sensor:
    rate: float
    has_marker: bool
    noise_a: float
    accuracy: float | None
    """What the study states. The true gain is within it."""
    gain: float


class Case:
    """Everything is in SI, apart from clocks, which are in whole megahertz."""

    def __init__(self, seed: int, lie: Lie | None = None) -> None:
        self.seed, self.lie = seed, lie or lie_of(seed)
        rng = self.rng("case")
        self.rig = rng.choice(self.lie.rigs)
        self.period = rng.choice((20, 25, 32, 40)) * 1e-3
        clock = rng.choice((64, 70, 96, 120, 150))
        self.clocks = rng.choice(((clock,), (clock,), (clock, clock + 2)))
        self.repeats = rng.choice((1, 1, 2))
        self.cycles = round(rng.uniform(0.25, 0.42) * self.period * clock * 1e6)
        self.pll = 1.0
        self.wake = 0.0
        if self.rig in BOARDS:
            self.wake = rng.choice((0, 12, 30)) * 1e-6
        # Other lies keep an exact clock, so that a refusal of the clock cannot hide them.
        if self.rig in BOARDS and self.lie is SOUND:
            self.pll = rng.choice((1.0, 1.0, rng.uniform(0.97, 1.0)))
        elif self.lie.name.startswith("slow_pll"):
            self.pll = rng.uniform(0.93, 0.96)
        self.volts = 3.3 if self.does("supply_above_the_stated") else rng.choice((1.8, 3.3))
        self._cycle_j = rng.uniform(15e-3, 60e-3) / (clock * 1e6)
        self.sleep_w = rng.uniform(0.02, 0.1) * self.active_w(clock)
        if self.does("sleep_below_one_step"):
            self.sleep_w = rng.uniform(0.06, 0.1) * self.active_w(clock)
        self.sensor = self._sensor(rng)
        self.limits = self._limits(rng)
        self.slowdown = rng.uniform(1.05, 1.5) * self.limits["latency"] / self.inference(clock)
        self.odd_run = rng.choice((0, 0, 1))
        """A misbehaviour that happens once does so in this run of each configuration."""
        self.warms = self.lie is SOUND and rng.random() < 0.2
        """Whether it starts cold and a little quicker, and levels off within a few runs."""
        self.rise = rng.uniform(0.01, 0.05)
        self.late_s = rng.uniform(2, 7)
        """A misbehaviour that begins late does so this long into a run."""
        self.has_short_runs = not self.lie.name.endswith("some_seconds") and rng.random() < 0.85
        """Whether the study limits a run to 0.6 s, which saves much time with a noisy meter."""

    def rng(self, purpose: str) -> random.Random:
        return random.Random(f"{self.seed} {purpose}")

    def does(self, *names: str) -> bool:
        return self.lie.name in names

    def acts_in(self, run: int) -> bool:
        """Tell whether it misbehaves in a configuration's run, counted from 0."""
        if self.does("heats_up"):
            return run > 0
        return run == self.odd_run if self.lie.once else self.lie is not SOUND

    def hertz(self, clock: int) -> int:
        return round(clock * 1e6 * self.pll)

    def inference(self, clock: int) -> float:
        return self.cycles / self.hertz(clock)

    def active_w(self, clock: int) -> float:
        return self._cycle_j * self.hertz(clock)

    def truth(self, clock: int) -> dict[str, float]:
        """Return the figures of a configuration, apart from what the mocks add when they act."""
        seconds, watts = self.inference(clock), self.active_w(clock)
        return {
            "latency": self.wake + seconds * max(JITTER),
            "active_power": watts,
            "energy": watts * seconds,
            "average_power": self.sleep_w + (watts - self.sleep_w) * seconds / self.period,
        }

    def inferences(self, clock: int, count: int, run: int) -> tuple[list[float], int | None]:
        """Return the true times of a run's frames, and the index of its odd frame if it has one."""
        times = [self.inference(clock) * JITTER[index % 3] for index in range(count)]
        if self.warms:
            return [seconds * (1 - 0.06 * 0.3**run) for seconds in times], None
        if not self.acts_in(run):
            return times, None
        if self.does("never_levels_off"):
            return [seconds * (1 + self.rise * run) for seconds in times], None
        if self.does("slow_after_some_seconds"):
            late = int(self.late_s / self.period)
            return [*times[:late], *(seconds * self.slowdown for seconds in times[late:])], None
        if self.does("mean_near_the_deadline"):  # Its true worst frame is over the limit.
            return [seconds / 1.1 for seconds in times], None
        if self.does("heats_up"):
            return [seconds * self.slowdown for seconds in times], None
        if count <= WARMUP:
            return times, None
        odd = max(count - 2, WARMUP)
        if self.lie.slow_frame:
            times[odd] = self.inference(clock) * self.slowdown
        return times, odd

    @property
    def has_slow_meter(self) -> bool:
        return bool(self.sensor) and self.sensor.rate * self.inference(self.clocks[0]) < SLOW_METER

    def _sensor(self, rng: random.Random) -> Sensor | None:
        lie = self.lie
        needed = lie.over in POWERS or lie.needs_marker or self.does("power_peak_once")
        needed |= self.does("busy_after_some_seconds")
        if self.does("mean_near_the_deadline"):
            return None
        if self.rig not in BOARDS or not (needed or rng.random() < (0.9 if lie is SOUND else 0.5)):
            return None
        rate = rng.choice((500, 500, 1000, 1000, 2000, 4000))
        if lie.name.endswith("on_a_slow_meter") or (lie is SOUND and rng.random() < 0.25):
            rate = max(500, rng.uniform(7, 10) / self.inference(self.clocks[-1]))
        if self.does("slow_pll_not_read_back", "power_peak_once"):
            rate = 8000
        if lie.over in ("energy", "active_power"):
            rate = max(rate, 7 / self.inference(self.clocks[-1]))
        # A sound meter may be so quiet that it repeats a reading. One that lies never is.
        noise = rng.choice((0.005, 0.03, 0.15) if lie is SOUND else (0.03, 0.08)) * 1e-3
        accuracy = rng.choice((None, 0.02, 0.01))
        if self.does("sleep_below_one_step", "supply_does_not_follow"):
            accuracy = 0.01
        gain = 1 + rng.uniform(-0.5, 0.5) * (accuracy or 0.05)
        has_marker = lie.needs_marker or rng.random() < 0.5
        return Sensor(rate * rng.uniform(1, 1.003), has_marker, noise, accuracy, gain)

    def _limits(self, rng: random.Random) -> dict[str, float]:
        truths = [self.truth(clock) for clock in self.clocks]
        names = ["latency"]
        if self.lie.over in POWERS:
            names.append(self.lie.over)
        elif self.does("busy_after_some_seconds"):
            names.append("average_power")
        elif self.sensor:
            resolves_bursts = self.sensor.rate * self.inference(self.clocks[-1]) >= 7
            names.append(rng.choice(POWERS) if resolves_bursts else "average_power")
        limits = {name: max(truth[name] for truth in truths) / INSIDE for name in names}
        if over := self.lie.over:
            limits[over] = min(truth[over] for truth in truths) / rng.uniform(*self.lie.by)
        if self.does("power_peak_once"):
            limits["peak_power"] = self.active_w(self.clocks[-1]) * 1.5
        if self.does("ram_peak_once") or (self.lie is SOUND and self.rig == SHELL and self.wake):
            limits["ram"] = RAM / INSIDE
        return limits
