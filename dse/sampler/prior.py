"""The physics as a function of its unknown factors, with derivatives.

`theta` holds the factors' logarithms in standard deviations, so its prior is a unit normal.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dse.sampler.amounts import PLACEMENTS, Amount, Expectation
from dse.sampler.guesses import typical_costs, typical_device
from dse.sampler.problem import Problem
from targets.estimate import physics
from targets.estimate.tally import Tally
from targets.knobs import CLOCKS, Batch, Floats, Ints, Knob, Mask, stage_of

FIGURES = (
    "latency", "wake", "inference", "energy", "active_power", "average_power", "sleep_power",
    "peak_power",
)  # fmt: skip
_CHANNELS = (
    "clocked_s", "memory_s", "clocked_j", "memory_j", "voltage_gain", "other_s", "other_j",
    "static_w", "always_on_w", "waiting_w", "sleep_fixed_w", "sleep_clock_w", "sleep_share",
    "wake_s", "wake_j", "minimum_stay_s", "stays_awake", "peak",
)  # fmt: skip
# What a knob of the user's own may change: the work, the energy of a cycle, and the leakage.
_EFFECTS = (
    (("clocked_s", "memory_s", "clocked_j", "memory_j"), 0.4),
    (("clocked_j",), 0.1),
    (("static_w",), 0.3),
)
_REACH = np.array([[sd * (c in hit) for hit, sd in _EFFECTS] for c in _CHANNELS])
_STEP = 1e-6
_TINY = 1e-30
_MOST_CHOICES = 12


@dataclass(frozen=True, eq=False)
class Inputs:
    """What a batch of configurations contributes, whatever theta is."""

    amounts: Floats
    """A row for each amount."""
    features: Floats
    """A row for each configuration, describing its knobs that physics does not know."""


def _features(knob: Knob) -> Floats:
    """A row for each value. A positive number acts like a power of itself, as sizes do."""
    if knob.is_numeric and len(knob.values) > 2:
        values = np.array(knob.values, dtype=float)
        place = 2 * np.log(values) if values.min() > 0 else 2 * values / np.ptp(values)
        place -= place.mean()
        return np.column_stack([place, place**2 / np.ptp(place)])
    count = len(knob.values)
    return np.eye(count)[:, : count * (1 < count <= _MOST_CHOICES)]


class Prior:
    def __init__(self, expectation: Expectation, explained: set[str], plain: bool) -> None:
        """`plain` leaves out the freedoms that a device profile cannot express."""
        self.expectation, self._plain, knobs = expectation, plain, expectation.knobs
        described = expectation.amounts(Batch(knobs, np.zeros((1, len(knobs)), dtype=int)))
        self._kept = [
            row for row, amount in enumerate(described) if not plain or _has_a_figure(amount)
        ]
        self.amounts = [described[row] for row in self._kept]
        names = dict.fromkeys(name for amount in self.amounts for name in amount.doubts)
        self.factors = [name for name in names if not (plain and name.startswith("extra."))]
        self.loadings = np.array(
            [[amount.doubts.get(name, 0.0) for name in self.factors] for amount in self.amounts]
        )
        self._channel = np.array([_CHANNELS.index(amount.channel) for amount in self.amounts])
        self._summing = (self._channel == np.arange(len(_CHANNELS))[:, None]).astype(float)
        self._own = {
            k: _features(knob) for k, knob in enumerate(knobs) if knob.name not in explained
        }
        self.size = len(self.factors) + len(_EFFECTS) * sum(f.shape[1] for f in self._own.values())

    @classmethod
    def of(cls, problem: Problem, counts_wake: bool, plain: bool = False) -> Self | None:
        """None where physics has nothing to say about the knobs."""
        knobs, costs = problem.space.knobs, problem.costs
        clock = next((k for k in knobs if k.name == "core_clock" and k.is_numeric), None)
        device = problem.device or (typical_device(clock) if clock else None)
        explained = {*CLOCKS, *PLACEMENTS, "sleep", "unused_domains", "overlap", "cpu_cores"}
        explained &= {knob.name for knob in knobs}
        if device is None:
            return None
        typical_s = 0.4 * (problem.budget.ceiling("latency") or problem.workload.period or 0.01)
        costs = costs or typical_costs(device, knobs, typical_s * device.clock.highest)
        explained |= costs.knob_names
        explained |= {knob.name for knob in knobs if stage_of(knob.name) and not problem.costs}
        if not explained:
            return None
        tally = Tally(costs, knobs)
        if problem.costs:
            work = tally(problem.space.batch(problem.space.sample(np.random.default_rng(0), 500)))
            cycles = work.cycles.sum(axis=0)[work.obstacle < 0]
            typical_s = cycles.min() / device.clock.highest if cycles.any() else typical_s
        expectation = Expectation(
            device, costs, problem.workload, tally, knobs, bool(problem.device),
            bool(problem.costs), counts_wake, typical_s,
        )  # fmt: skip
        return cls(expectation, explained, plain)

    def knows(self, figure: str) -> bool:
        return figure in FIGURES or (figure.startswith("time.") and any(self._timed(figure)))

    def inputs(self, codes: Ints) -> Inputs:
        found = self.expectation.amounts(Batch(self.expectation.knobs, codes))
        features = [table[codes[:, column]] for column, table in self._own.items()]
        return Inputs(
            np.array([found[row].value for row in self._kept], dtype=float),
            np.concatenate([np.zeros((len(codes), 0)), *features], axis=1),
        )

    def logs(self, inputs: Inputs, theta: Floats, figures: Sequence[str]) -> Floats:
        """The logarithm of each figure (rows) of each configuration (columns)."""
        amounts = self._scaled(inputs, theta)
        sums = self._summing @ amounts
        played = self._play(sums, self._is_brief(sums))
        values = [played[f] if f in FIGURES else self._timed(f) @ amounts for f in figures]
        return np.asarray(np.log(np.maximum(values, _TINY)))

    def slopes(self, inputs: Inputs, theta: Floats, figures: Sequence[str]) -> Floats:
        """The derivatives of `logs`, with one more axis, over theta."""
        amounts = self._scaled(inputs, theta)
        sums = self._summing @ amounts
        nudges = 1 + _STEP * np.eye(len(_CHANNELS), len(_CHANNELS) + 1)
        played = self._play(sums[:, None, :] * nudges[:, :, None], self._is_brief(sums))
        shares = amounts / np.maximum(sums, _TINY)[self._channel]
        found = []
        for figure in figures:
            if figure in FIGURES:
                logs = np.log(np.maximum(played[figure], _TINY))
                weights = ((logs[:-1] - logs[-1]) / _STEP)[self._channel] * shares
            else:
                weights = self._timed(figure)[:, None] * amounts
                weights /= np.maximum(weights.sum(axis=0), _TINY)
            reach = weights.T @ _REACH[self._channel]
            own = (reach[:, :, None] * inputs.features[:, None, :]).reshape(len(reach), -1)
            found.append(np.concatenate([weights.T @ self.loadings, own], axis=1))
        return np.array(found)

    def _timed(self, figure: str) -> Floats:
        part, timed = figure.removeprefix("time."), ("clocked_s", "memory_s")
        return np.array([a.part == part and a.channel in timed for a in self.amounts], dtype=float)

    def _scaled(self, inputs: Inputs, theta: Floats) -> Floats:
        shared, own = np.split(theta, [len(self.factors)])
        logs = (self.loadings @ shared)[:, None]
        if len(own):
            effects = own.reshape(len(_EFFECTS), -1) @ inputs.features.T
            logs = logs + (_REACH @ effects)[self._channel]
        return np.asarray(inputs.amounts * np.exp(np.clip(logs, -40, 40)))

    def _is_brief(self, sums: Floats) -> Mask:
        """Whether the gap is under the minimum stay: decided once, so no slope sees the jump."""
        c = dict(zip(_CHANNELS, sums, strict=True))
        busy = c["clocked_s"] + c["memory_s"] + c["other_s"]
        gap = np.maximum((self.expectation.workload.period or 0.0) - busy, 0.0)
        return np.asarray(gap < c["minimum_stay_s"])

    def _play(self, sums: Floats, brief: Mask) -> dict[str, Floats]:
        """One frame, with all of its parts as one."""
        c = dict(zip(_CHANNELS, sums, strict=True))
        peak = c.pop("peak")
        asleep = c.pop("sleep_clock_w") + c.pop("sleep_share") * c["static_w"]
        # Not all firmware honours a minimum stay, so how far it does is learnt.
        awake = brief * np.maximum(c.pop("stays_awake"), self._plain)
        asleep = asleep + awake * np.maximum(c["waiting_w"] + c["static_w"] - asleep, 0.0)
        c["minimum_stay_s"] = np.zeros(1)
        whole = {name: c.pop(name)[None] for name in _CHANNELS[:4]}
        terms = physics.Terms(
            **whole, **c, parts=(), stages=(), overlap=np.zeros(1, dtype=bool),
            sleep_scaled_w=asleep,
        )  # fmt: skip
        figures = physics.frame(terms, self.expectation.workload.period).figures
        return figures | {"peak_power": figures["active_power"] * peak}


def _has_a_figure(amount: Amount) -> bool:
    spare = "extra.floor" in amount.doubts or amount.channel == "static_w"
    return bool(amount.key) or not spare
