"""What is believed before any trial: each amount of time or power, and how far it may be off.

An amount is multiplied by a log-normal factor for each of its doubts. Amounts that share a doubt
move together, which is how one trial teaches about configurations that were never tried.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from targets.costs import Costs
from targets.device import Device
from targets.estimate import physics
from targets.estimate.tally import Tally
from targets.knobs import Batch, Floats, Knob, Mask, stage_of
from targets.workload import Workload

Doubts = Mapping[str, float]
"""Standard deviations of the logarithm, by the name of the factor."""
PLACEMENTS = ("layout", "weights", "arena")
_BANDS = 12
_WALK = 0.05
"""How far power may stray from the profile over a factor of e in clock."""


@dataclass(frozen=True, eq=False)
class Amount:
    channel: str
    """The sum that it adds to: a field of physics.Terms, or one that `Prior` folds into those."""
    value: Floats
    doubts: Doubts
    part: str = ""
    key: str = ""
    """The profile's figure that it is proportional to."""


@dataclass(frozen=True, eq=False)
class Expectation:
    device: Device
    costs: Costs
    workload: Workload
    tally: Tally
    knobs: tuple[Knob, ...]
    knows_device: bool
    knows_model: bool
    counts_wake: bool
    """False for results that leave wake-up out of the latency."""
    typical_s: float
    """An inference's time at the top clock, which sizes the costs that nothing mentions."""

    def amounts(self, batch: Batch) -> list[Amount]:
        """The same amounts in the same order for every batch."""
        work = self.tally(batch)
        t = physics.terms(batch, self.device, work, self.costs.stages, self.workload)
        return [
            *self._of_parts(t),
            *self._unmentioned(batch),
            *self._of_voltage(batch, t),
            *self._awake(batch, t),
            *self._asleep(batch, t),
        ]

    @property
    def _time(self) -> Doubts:
        return {"time": 0.3 if self.knows_model else 1.2}

    @property
    def _draw(self) -> Doubts:
        return {"draw": 0.3 if self.knows_device else 2.0}

    @property
    def _typical_w(self) -> float:
        cpu = self.device.backends[self.device.cpu_backend]
        return cpu.energy_per_cycle.value * self.device.clock.highest

    @property
    def held_w(self) -> float:
        """What a memory is expected to add while it holds tensors, beyond what the profile says."""
        return 0.015 * self._typical_w

    @property
    def exponent_doubt(self) -> float:
        return max(self.device.power.voltage_exponent.spread, 0.08)

    def _values(self, name: str) -> tuple[str, ...]:
        return next((tuple(map(str, k.values)) for k in self.knobs if k.name == name), ())

    def _of_parts(self, t: physics.Terms) -> Iterator[Amount]:
        kept = np.ones(t.overlap.shape)
        if t.overlap.any():
            part_s = t.clocked_s + t.memory_s
            overlapped = physics.overlapped(part_s, t.parts, t.stages) / part_s.sum(axis=0)
            kept = np.where(t.overlap, overlapped, 1.0)
        spreads: dict[tuple[str, str], float] = {}
        for piece in self.costs.pieces:
            key = (piece.part, piece.backend)
            spreads[key] = max(spreads.get(key, 0.0), piece.spread if piece.cycles else 0.0)
        for row, (part, backend) in enumerate(t.parts):
            own = min(0.15 + spreads[part, backend], 0.8) if self.knows_model else 0.65
            slow = {
                **self._time,
                f"time.{backend}": 0.3,
                f"stage.{part}": 0.1 if self.knows_model else 0.3,
                f"stage.{part}.{backend}": own,
            }
            draw = {**self._draw, f"draw.{backend}": 0.3, f"extra.draw.{part}.{backend}": 0.04}
            yield Amount("clocked_s", t.clocked_s[row] * kept, slow, part)
            figure = f"backends.{backend}.energy_per_cycle"
            yield Amount("clocked_j", t.clocked_j[row], slow | draw, part, figure)
            stall = {"stall": 0.7, f"stall.{part}": 0.4}
            yield Amount("memory_s", t.memory_s[row] * kept, stall, part)
            yield Amount("memory_j", t.memory_j[row], {**stall, "extra.stall": 0.8}, part)
        yield Amount("other_s", t.other_s, {"other": 0.2})
        yield Amount("other_j", t.other_j, {"other": 0.2, **self._draw, "extra.other": 0.3})

    def _unmentioned(self, batch: Batch) -> Iterator[Amount]:
        """Costs that real boards have, whether or not the compiler counted them."""
        device, named = self.device, self.costs.knob_names
        stages = [stage.name for stage in self.costs.stages]
        clock = batch.lookup("core_clock", float, device.clock.highest)
        cpu = device.cpu_backend
        npu = "npu" if "npu" in device.backends else cpu

        def work(part: str, backend: str, share: Floats, doubts: Doubts) -> Iterator[Amount]:
            cycles = share * self.typical_s * device.clock.highest
            joules = cycles * device.backends[backend].energy_per_cycle.value
            doubts = {**self._time, **doubts}
            yield Amount("clocked_s", cycles / clock, doubts, part)
            yield Amount(
                "clocked_j", joules, {**doubts, **self._draw, f"draw.{backend}": 0.3}, part
            )

        def stalls(share: Floats, name: str) -> Iterator[Amount]:
            for stage in stages:
                doubts = {**self._time, name: 1.2, f"{name}.{stage}": 0.5}
                yield Amount("memory_s", share * self.typical_s / len(stages), doubts, stage)

        yield from stalls(np.full(len(batch), 0.01), "wait")
        for name in ("weights", "arena"):
            for value in self._values(name) if name not in named else ():
                memory = device.memories.get(value)
                slow = bool(memory.bandwidth) if memory else "sram" not in value
                yield from stalls(_has(batch, name, value) * (0.12 if slow else 0.005), value)
        for value in self._values("layout") if "layout" not in named else ():
            outside, inside = (0.2, 0.01) if value == "cpu" else (0.01, 0.04)
            for stage in stages:
                # It is mostly the NPU's stages that need their tensors converted.
                needs = batch.lookup(f"backend.{stage}", lambda b: 1 if b == npu else 0.15, npu)
                share = _has(batch, "layout", value) * needs / len(stages)
                doubts = {f"layout.{value}": 0.9, f"layout.{value}.{stage}": 0.9}
                yield from work("conversion", cpu, share * outside, doubts)
                yield from work(stage, npu, share * inside, {f"inside.{value}.{stage}": 1.2})
        backends = [batch.lookup(knob.name, str) for knob in self.knobs if stage_of(knob.name)]
        changes = np.sum([np.zeros(len(batch)), *(a != b for a, b in pairwise(backends))], axis=0)
        yield from work(
            "handover", cpu, changes * (0.002 if self.knows_model else 0.015), {"pass": 1}
        )

    def _of_voltage(self, batch: Batch, t: physics.Terms) -> Iterator[Amount]:
        """Band by band of clocks, since a board's real steps may not be where its profile says."""
        device, steps = self.device, self.device.clock.steps
        offered = [float(hz) for hz in self._values("core_clock")] or [device.clock.highest]
        spaced = np.quantile(offered, np.linspace(0, 1, _BANDS), method="nearest")
        tops = np.union1d(spaced, [step.up_to.value for step in steps])
        clock = batch.lookup("core_clock", float, device.clock.highest)
        band = np.searchsorted(tops, clock)
        exponent = device.power.voltage_exponent.value * self.exponent_doubt
        sure = self.knows_device and all(step.voltage.basis == "published" for step in steps)
        strides = np.sqrt(np.diff(np.log(tops), prepend=np.log(tops[0]))) * (
            _WALK if sure else 0.25
        )
        # The walk starts from the middle, so that the ends are in equal doubt.
        middle = int(np.searchsorted(tops, np.median(offered)))
        for index, top in enumerate(tops):
            rise = np.log(physics.voltage(device, top) / device.power.reference_voltage)
            between = range(min(index, middle) + 1, max(index, middle) + 1)
            doubts = {"exponent": rise * exponent} | {
                f"extra.band.{n}": strides[n] for n in between
            }
            yield Amount("voltage_gain", t.voltage_gain * (band == index), doubts)

    def _awake(self, batch: Batch, t: physics.Terms) -> Iterator[Amount]:
        draw, power, everywhere = self._draw, self.device.power, np.ones(len(batch))
        domains = _has(batch, "unused_domains", "on") * power.unused_domains.value
        leak = {**draw, "static": 0.9}
        yield Amount("static_w", t.static_w - domains, leak, key="power.static")
        yield Amount("static_w", domains, {**leak, "domains": 0.8}, key="power.unused_domains")
        for name in ("weights", "arena"):
            for value in self._values(name) if len(self._values(name)) > 1 else ():
                held = _has(batch, name, value) * self.held_w
                doubts = {**draw, f"{name}.{value}": 1.3}
                key = f"memories.{value}.power" if name == "weights" else ""
                yield Amount("static_w", held, doubts, key=key)
        idle = {**draw, "idle": 0.5}
        yield Amount("waiting_w", t.waiting_w, idle, key="power.idle_energy_per_cycle")
        yield Amount("always_on_w", t.always_on_w, {"always_on": 0.2})
        yield Amount(
            "always_on_w", everywhere * 0.004 * self._typical_w, {**draw, "extra.floor": 1.6}
        )
        yield Amount("peak", everywhere * 1.2, {"peak": 0.2})

    def _asleep(self, batch: Batch, t: physics.Terms) -> Iterator[Amount]:
        draw, modes = self._draw, self.device.sleep
        shares = {name: mode.static_share.value for name, mode in modes.items()}
        share = batch.lookup("sleep", lambda name: shares.get(name, 1.0))
        clocks = np.maximum(t.sleep_scaled_w - share * t.static_w, 0.0)
        for name in self._values("sleep") or ("",):
            now, key = _has(batch, "sleep", name).astype(float), f"sleep.{name}"
            if name == "none":
                yield Amount("sleep_clock_w", now * clocks, {**draw, "idle": 0.5})
                yield Amount("sleep_share", now * share, {})
                continue
            wake_s, wake_j = now * t.wake_s, now * t.wake_j
            if name not in modes:
                # How the firmware spends the gap is unknown: anything from deep sleep to waiting.
                now, key, wake_s = now * 0.15, "", now * 0.02 * self.typical_s
                wake_j = wake_s * 0.1 * t.waiting_w
            wide = 0.6 if key else 1.6
            woken = {f"wake.{name}": 1.0}
            found = {
                "power": ("sleep_fixed_w", now * t.sleep_fixed_w, {**draw, f"rest.{name}": 1.5}),
                "energy_per_cycle": ("sleep_clock_w", now * clocks, {**draw, f"run.{name}": wide}),
                "static_share": ("sleep_share", now * share, {f"leak.{name}": 0.05 + wide}),
                "wake_time": ("wake_s", wake_s * self.counts_wake, woken),
                "wake_energy": ("wake_j", wake_j, {**draw, **woken, f"rouse.{name}": 1.5}),
            }
            if shares.get(name) == 1:
                found["static_share"] = ("sleep_share", now * share, {f"leak.{name}": 0.1})
            for field, (channel, value, doubts) in found.items():
                yield Amount(channel, value, doubts, key=key and f"{key}.{field}")
        yield Amount("minimum_stay_s", t.minimum_stay_s, {})
        yield Amount("stays_awake", np.full(len(batch), 0.5), {"extra.stay": 1.0})


def _has(batch: Batch, name: str, value: str) -> Mask:
    return batch.lookup(name, lambda own: str(own) == value)
