"""The estimate: physics on a model's costs, with intervals from what the profile is unsure of."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from targets.costs import Costs
from targets.device import Device
from targets.estimate import physics
from targets.estimate.tally import Tally, Work
from targets.knobs import Batch, Config, Floats, Knob
from targets.result import Column, Figure, Result, Results
from targets.target import Target
from targets.workload import Workload

_CHUNK = 16384  # Keeps the arrays of one step in the processor's cache.


class Estimate(Target):
    def __init__(
        self, device: Device, costs: Costs, workload: Workload, knobs: tuple[Knob, ...]
    ) -> None:
        self._device, self._costs, self._workload, self._knobs = device, costs, workload, knobs
        self._tally = Tally(costs, knobs)

    def conditions(self) -> Mapping[str, str]:
        return {}

    def evaluate(self, config: Config, folder: Path, *, thorough: bool = False) -> Result:
        return self.explain(config)

    def evaluate_all(self, batch: Batch) -> Results:
        """Every configuration of a batch that is coded by this estimate's knobs."""
        values: dict[str, Floats] = {}
        spreads: dict[str, Floats] = {}
        obstacle = np.empty(len(batch), dtype=np.int32)
        for start in range(0, len(batch), _CHUNK):
            rows = slice(start, start + _CHUNK)
            work, _, found, doubts = self._play(batch.take(rows))
            obstacle[rows] = work.obstacle
            for whole, chunk in ((values, found), (spreads, doubts)):
                for name, array in chunk.items():
                    if name not in whole:
                        whole[name] = np.zeros(len(batch))
                    whole[name][rows] = array
        columns = {}
        for name, value in values.items():
            # A total that no piece of cost mentions is unknown, not zero.
            if name in spreads or value.any():
                value[obstacle >= 0] = np.nan
                columns[name] = Column.of(value, "estimated", spreads.pop(name, 0.0))
        reasons = tuple(found.reason for found in self._costs.obstacles)
        return Results(batch, columns, obstacle, reasons)

    def explain(self, config: Config) -> Result:
        """One configuration, with its frame's time and energy split into parts."""
        batch = Batch.of([config], self._knobs)
        result = self.evaluate_all(batch).result(0)
        if result.failure:
            return result
        work, played, figures, _ = self._play(batch)
        t = physics.terms(batch, self._device, work, self._costs.stages, self._workload)
        split = {
            "wake": (t.wake_s, t.wake_j + t.always_on_w * t.wake_s),
            "other_work": (t.other_s, played.other_j),
        }
        static_w = played.static_w * figures["inference"] / max(played.part_s.sum(), 1e-30)
        for (part, _), time, energy in zip(work.parts, played.part_s, played.part_j, strict=True):
            time_before, energy_before = split.get(part, (0.0, 0.0))
            split[part] = (time_before + time, energy_before + energy + static_w * time)
        split["sleep"] = (played.sleep_s, played.sleep_s * figures["sleep_power"])
        shares = {
            f"{family}.{part}": Figure.exact(float(amount[0]), "estimated")
            for part, amounts in split.items()
            if amounts[0][0] > 0
            for family, amount in zip(("time", "energy"), amounts, strict=True)
        }
        return Result({**result.figures, **shares})

    def assumed(self, config: Config) -> list[str]:
        """The assumed figures on which this configuration's estimate rests."""
        work = self._tally(Batch.of([config], self._knobs))
        backends = {b for (_, b), n in zip(work.parts, work.cycles[:, 0], strict=True) if n}
        sleep = config.get("sleep", "none")
        used = [
            "clock.", "power.static", "power.voltage_exponent", "npu.clock", "cpu.",
            f"sleep.{sleep}.", f"memories.{config.get('weights')}.power",
            *(f"backends.{name}.energy_per_cycle" for name in backends),
        ]  # fmt: skip
        if config.get("unused_domains") == "on":
            used.append("power.unused_domains")
        if sleep == "none" or work.memory_s.any():
            used.append("power.idle_energy_per_cycle")
        of_profile = [
            name
            for name, figure in self._device.figures().items()
            if figure.basis == "assumed" and name.startswith(tuple(used))
        ]
        pieces = [piece for piece in self._costs.pieces if piece.applies(config)]
        return list(dict.fromkeys([*(n for piece in pieces for n in piece.assumed), *of_profile]))

    def _play(
        self, batch: Batch
    ) -> tuple[Work, physics.Frame, dict[str, Floats], dict[str, Floats]]:
        work = self._tally(batch)
        t = physics.terms(batch, self._device, work, self._costs.stages, self._workload)
        played = physics.frame(t, self._workload.period)
        figures = played.figures | {
            "peak_power": physics.peak_power(played, self._workload.peak_window),
            "ram": work.totals["ram"],
            "flash": work.totals["flash"],
            "metrics.operators": work.totals["operators"],
            "metrics.delegated": work.totals["delegated"],
        }
        return work, played, figures, _spreads(batch, self._device, work, t, played)


def _spreads(
    batch: Batch, device: Device, work: Work, t: physics.Terms, played: physics.Frame
) -> dict[str, Floats]:
    """Half the width of each figure's interval.

    One backend's errors add up, since they share a cause. Errors from different causes add in
    quadrature.
    """
    power, figures = device.power, played.figures
    doubt_s = physics.seconds(work.doubt_cycles, work.parts, batch, device) + work.doubt_s
    doubt_j = doubt_s * (played.part_j / np.maximum(played.part_s, 1e-30) + played.static_w)
    time2, work2, draw2 = np.zeros((3, len(batch)))
    for name, backend in device.backends.items():
        rows = [row for row, part in enumerate(work.parts) if part[1] == name]
        time2 += doubt_s[rows].sum(axis=0) ** 2
        work2 += doubt_j[rows].sum(axis=0) ** 2
        draw2 += (played.part_j[rows].sum(axis=0) * backend.energy_per_cycle.spread) ** 2

    def of_mode(key: str, awake: float = 0.0) -> Floats:
        spreads = {name: getattr(mode, key).spread for name, mode in device.sleep.items()}
        return batch.lookup("sleep", lambda name: spreads.get(name, awake))

    domains_on = batch.lookup("unused_domains", lambda state: state == "on")
    static_doubt = np.hypot(
        power.static.value * power.static.spread,
        domains_on * power.unused_domains.value * power.unused_domains.spread,
    )
    gain_doubt = np.log(t.voltage_gain) * power.voltage_exponent.spread
    draw2 += (static_doubt * t.voltage_gain * figures["inference"]) ** 2
    draw2 += (gain_doubt * figures["energy"]) ** 2
    sleep_w = figures["sleep_power"] * of_mode("power", power.idle_energy_per_cycle.spread)
    wake_s = t.wake_s * of_mode("wake_time")
    rest2 = (sleep_w * played.sleep_s) ** 2 + (t.wake_j * of_mode("wake_energy")) ** 2
    active_w = np.sqrt(draw2) / np.maximum(figures["inference"], 1e-30)
    return {
        "latency": np.sqrt(time2 + wake_s**2),
        "wake": wake_s,
        "inference": np.sqrt(time2),
        "energy": np.sqrt(work2 + draw2),
        "active_power": active_w,
        "peak_power": active_w,
        "average_power": np.sqrt(work2 + draw2 + rest2) / np.maximum(played.period_s, 1e-30),
        "sleep_power": sleep_w,
    }
