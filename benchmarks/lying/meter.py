"""An INA226 sketch that prints a line for each reading, and the load that it measures."""

from collections import deque
from typing import Any, NamedTuple

from benchmarks.lying.case import Case

_STEP_A = 25e-6
"""This is the chip's step of 2.5 uV across a shunt of 0.1 ohm."""


class Burst(NamedTuple):
    start: float
    end: float
    watts: float
    """It is drawn on top of the sleep power."""


class LineMeter:
    """A reading depends only on its time and on the bursts, however late it is worked out."""

    def __init__(self, case: Case, share: float = 1.0, lag: float = 0.0) -> None:
        """It sees a `share` of the board's power, `lag` seconds late."""
        self._share, self._lag = share, lag
        self._case, self._sensor, self._rng = case, case.sensor, case.rng("meter")
        self.bursts: deque[Burst] = deque()
        self._step = 1 / self._sensor.rate
        self._time = 0.0
        self._uptime = self._rng.uniform(1, 500)
        self._form = self._rng.choice(("columns", "columns", "bare", "labelled"))
        if case.does("meter_changes_unit"):
            self._form = "labelled"
        if case.does("supply_above_the_stated", "supply_does_not_follow"):
            self._form = "columns"
        self._separator = self._rng.choice((",", "\t", ", "))
        # A sketch reads the pin once the conversion is done, or while it waits for it.
        self._marker_lag = self._rng.choice((0.0, 0.5)) * self._step
        self._depth = self._rng.uniform(0.55, 0.7)
        self._held = round(case.sleep_w / case.volts / _STEP_A) * _STEP_A

    def draw(self, burst: Burst) -> None:
        self.bursts.append(Burst(burst.start + self._lag, burst.end + self._lag, burst.watts))

    def settings(self, port: int) -> dict[str, Any]:
        found: dict[str, Any] = {"kind": "lines", "port": f"socket://127.0.0.1:{port}"}
        if self._form != "labelled":
            columns = ["time [us]", "current [mA]"]
            if self._form == "columns":
                columns = ["time [ms]", "voltage [V]", "shunt voltage [mV]", "current [mA]"]
            if self._sensor.has_marker:
                columns.append("marker")
            found["options"] = {"columns": columns}
        if self._form == "bare":
            found["voltage"] = f"{self._case.volts} V"
        if self._case.does("supply_above_the_stated"):
            found["voltage"] = "1.8 V"
        if self._sensor.has_marker and not self._lag:
            found["marker"] = "marker"
        if self._sensor.accuracy:
            found["accuracy"] = f"{self._sensor.accuracy * 100:g} %"
        return found

    def until(self, now: float) -> bytes:
        """Return the lines of the conversions that have ended by now."""
        lines = []
        while self._time + self._step <= now:
            start, self._time = self._time, self._time + self._step
            while self.bursts and self.bursts[0].end <= start:
                self.bursts.popleft()
            joules, marker = self._case.sleep_w * self._step, False
            for burst in self.bursts:
                if burst.start >= self._time:
                    break
                joules += burst.watts * max(min(burst.end, self._time) - max(burst.start, start), 0)
                marker |= burst.start <= self._time - self._marker_lag < burst.end
            lines += self._lines(self._share * joules / self._step / self._case.volts, marker)
        return "".join(lines).encode()

    def _reading(self, amperes: float) -> float:
        noisy = self._rng.gauss(amperes * self._sensor.gain, self._sensor.noise_a)
        return round(noisy / _STEP_A) * _STEP_A

    def _lines(self, amperes: float, marker: bool) -> list[str]:
        case, reading = self._case, self._reading(amperes)
        active = case.active_w(case.clocks[0]) / case.volts
        in_burst = amperes > active / 2
        # Two periods in every four are affected, so that each run has both kinds.
        at_times = self._time / case.period % 4 < 2
        match case.lie.name:
            case "two_channels":
                other = self._line(self._reading(active / 100), marker, self._step / 2)
                return [self._line(reading, marker), other]
            case "meter_stuck":
                reading = self._held
            case "meter_stuck_at_times" if at_times:
                reading = self._held
            case "meter_zero_at_times" if at_times:
                reading = 0.0
            case "meter_on_another_rail":
                reading = self._reading(self._held)
            case "meter_drops_bursts" if in_burst and at_times:
                return []
            case "meter_unreadable_in_bursts" if in_burst and at_times:
                reading = float("nan")
            case "sleep_below_one_step":
                step = 1.1 * case.sleep_w / case.volts
                reading = reading // step * step if in_burst else 0.0
            case "supply_does_not_follow":  # It stays at a lower voltage than the study's corner.
                reading *= 0.95
            case "meter_clips":
                reading = min(reading, round(active * self._depth / _STEP_A) * _STEP_A)
        return [
            self._line(reading, marker, in_amperes=in_burst and case.does("meter_changes_unit"))
        ]

    def _line(
        self, amperes: float, marker: bool, later: float = 0, in_amperes: bool = False
    ) -> str:
        stamp, volts = self._uptime + self._time + later, self._case.volts
        if self._case.does("supply_does_not_follow"):
            volts *= 0.9
        if self._case.does("meter_clock_slow"):
            stamp *= self._depth
        if self._form == "labelled":
            current = f"{amperes:.6f} A" if in_amperes else f"{amperes * 1e3:.3f} mA"
            cells = [
                f"Time: {stamp * 1e3:.3f} ms",
                f"Bus Voltage: {volts} V",
                f"Current: {current}",
            ]
        elif self._form == "columns":
            cells = [f"{x:.3f}" for x in (stamp * 1e3, volts, amperes * 100, amperes * 1e3)]
        else:
            cells = [f"{stamp * 1e6:.0f}", f"{amperes * 1e3:.3f}"]
        if self._sensor.has_marker:
            cells.append(f"Marker: {marker:d}" if self._form == "labelled" else f"{marker:d}")
        return self._separator.join(cells) + "\r\n"
