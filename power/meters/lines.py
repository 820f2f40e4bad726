"""Meters that print a line of text for each reading: sketches for the INA219, INA226 or INA228."""

import math
import re
import time
from collections import Counter
from contextlib import suppress

import numpy as np

from power.errors import Error, InputError, MeasurementError, OverRangeError
from power.lines.channels import NO_SIGNAL, Channel, Sketch, signal_of
from power.lines.records import OVER_RANGE, SIGNALS, Column, Record, Wiring, described
from power.meters.line_options import LineOptions, chosen, summed
from power.meters.link import PATIENCE
from power.meters.meter import SerialMeter
from power.meters.readings import timed_trace
from power.settings import read_section
from power.timeline import Readings, arrays_of
from power.trace import Trace

_MAX_LINES = 5_000_000
_MAX_LINE = 1000
_FIRST_READINGS = 100
"""The greeting listens for so many readings, or for a second if that brings a tenth of them."""


def _rounding(records: list[Record], trace: Trace) -> float:
    """Return, in amperes, how far the last printed digit may put every reading off."""
    finest: dict[str, float] = {}
    for column, (text, unit) in (one for record in records[:500] for one in record.values.items()):
        if column.role in SIGNALS and unit and (plain := re.fullmatch(r"-?\d+(?:\.(\d+))?", text)):
            # A whole number is often cut off, and not rounded.
            step = unit.scale * (0.5 * 10.0 ** -len(plain[1]) if plain[1] else 1.0)
            finest[column.role] = min(step, finest.get(column.role, math.inf))
    if "power" in finest and trace.current is not None and trace.power is not None:
        amperes, watts = np.nansum(trace.current), np.nansum(trace.power)
        return float(finest["power"] * abs(amperes / watts)) if watts else 0.0
    return finest.get("current", 0.0)


class LineMeter(SerialMeter):
    pins: tuple[str, ...] | None = None
    reads_shunt = True
    preset: dict[str, object] = {}
    channels: list[str]
    """It reads the channels of these names."""

    def configure(self) -> None:
        given = self.preset | self.settings.options
        self._options = read_section(LineOptions, given, "", "options")
        self.baud, self._partial = self._options.baud, b""
        wiring = Wiring(self.settings.marker or "marker", self.settings.shunt)
        self._sketch = Sketch(wiring, self._options.columns, self._options.channels)
        self._shape: list[tuple[str, list[str]]] = []
        if columns := [described(text, wiring) for text in self._options.columns]:
            self._require({c.role for c, unit in columns if unit or c.role == "marker"})

    def _receive(self, since: float = -math.inf) -> list[tuple[float, str]]:
        """Return whole lines, with their times of arrival."""
        lines = []
        for arrival, data in self.link.read(0.05):
            # A carriage return waits, in case a line feed follows.
            *whole, rest = re.split(rb"\r*\n\r?|\r+(?=[^\r])", self._partial + data)
            self._partial = rest[-_MAX_LINE:]
            if arrival >= since:
                texts = (raw[:_MAX_LINE].decode(errors="replace").strip() for raw in whole)
                lines += [(arrival, text) for text in texts]
        if not self.simulated and any("simulated" in line.lower() for _, line in lines):
            self.identity = f"simulated {self.identity}"
        ignored = self._options.ignore
        lines = [pair for pair in lines if not any(text in pair[1] for text in ignored)]
        if over := next((line for _, line in lines if OVER_RANGE.search(line)), None):
            raise OverRangeError(f'{self.identity}: it went over range: "{over[:60]}"')
        return lines

    def _require(self, roles: set[str | None]) -> None:
        if not roles & set(SIGNALS):
            raise InputError(NO_SIGNAL)
        if not roles & {"voltage", "power"}:
            self.settings.required_voltage()
        if self.settings.marker and "marker" not in roles:
            raise InputError(f"the marker {self.settings.marker} is not among options.columns")

    def _read(self, lines: list[Record], allowed_loss: float = 1.0) -> list[Channel]:
        """Return the chosen channels, which must have the values that they had at first."""
        self._sketch.is_simulated = self.simulated
        try:
            found = self._sketch.read(lines, allowed_loss)
            channels = chosen(found, self._sketch.cycle, self._options)
            for channel in channels:
                if np.isnan(signal_of(channel.readings)).all() and not self._shape:
                    raise InputError(f'"{channel.name}" has no value with a unit: {NO_SIGNAL}')
                self._require(set(channel.readings))
            shape = sorted((channel.name, sorted(channel.readings)) for channel in channels)
            self._shape = self._shape or shape
            if shape != self._shape:
                raise MeasurementError("it no longer prints the values that it did at first")
        except (InputError, MeasurementError) as error:
            raise type(error)(f"{self.identity}: {error}") from None
        return channels

    def greet(self) -> bool:
        """Listen for readings, and write nothing. Opening the port may restart a sketch."""
        self.identity = self.identity or f"line meter on {self.link.port}"
        lines, seen, heard = [], Counter[Column](), ""
        began, count, is_late = time.perf_counter(), 0, False
        while count < _FIRST_READINGS and not is_late:
            waited = time.perf_counter() - began
            is_late = waited > (1 if count >= _FIRST_READINGS / 10 else 2 * PATIENCE)
            for _, text in self._receive():
                heard = text or heard
                lines.append(self._sketch.parse(text))
                seen.update(column for column in lines[-1].values if column.role)
            count = max(seen.values(), default=0)
        if not heard:
            return False
        if count < 3:
            raise InputError(
                f'{self.link.port}: lines like "{heard[:60]}" hold no readings; check '
                "options.baud, and name each value of a line in options.columns"
            )
        self.channels = [channel.name for channel in self._read(lines)]
        first = next(n for n, line in enumerate(lines) if line.values)
        self._lines_per_reading = math.ceil((len(lines) - first) / count)
        return True

    def keep_awake(self) -> None:
        """This is called at the start of a capture, and once a minute during it."""

    def start(self, duration: float | None = None) -> None:
        self.keep_awake()
        self._began = time.perf_counter()

    def _lines_until(self, end: float) -> list[str]:
        """Collect two whole readings or more, and the rest of the one that was begun at `end`."""
        lines: list[str] = []
        turn, in_time = self._lines_per_reading * self._sketch.cycle.size, 0
        latest = woken = time.perf_counter()
        while len(lines) < _MAX_LINES:
            received, now = self._receive(self._began), time.perf_counter()
            for arrival, line in received:
                lines.append(line)
                if arrival <= end:
                    in_time = len(lines)
                if len(lines) >= max(in_time + turn, 4 * turn):
                    self._ended = arrival
                    return lines
                latest = now if re.search(r"\d", line) else latest
            if now - latest > PATIENCE:
                raise MeasurementError(f"{self.identity}: it fell silent; check its cable")
            if now - woken > 60:
                woken = now
                self.keep_awake()
        raise InputError(f"a line meter's capture has at most {_MAX_LINES:,} lines")

    def vet(self, lines: list[str], channels: list[Channel]) -> None:
        """Refuse readings that cannot be true."""
        limit = self._options.current_limit
        is_stuck = not any(np.nan_to_num(signal_of(one.readings)).any() for one in channels)
        for readings in (channel.readings for channel in channels):
            signal = signal_of(readings)
            if limit and "current" in readings and (np.abs(signal) >= 0.99 * limit).any():
                raise OverRangeError(f"{self.identity}: the current went over range")
            shunt = np.nan_to_num(np.abs(readings.get("shunt", np.zeros(len(signal)))))
            if is_stuck or ((signal == 0) & (shunt > max(1e-4, shunt.max() / 2))).sum() > 2:
                raise MeasurementError(
                    f"{self.identity}: the current is stuck at zero; check the wiring, and have "
                    "the sketch set the chip's calibration again, which a load step can wipe"
                )

    def finish(self, duration: float | None) -> Trace:
        lines = self._lines_until(self._began + duration if duration else time.perf_counter())
        records = [self._sketch.parse(line) for line in lines]
        try:
            channels = self._read(records, self.settings.allowed_loss)
        except MeasurementError:
            with suppress(Error):
                left = self._read(list(map(self._sketch.parse, lines)))
                voltage = self.settings.voltage
                self.partial = self._timed(summed(left, voltage)).supplied_at(voltage)
            raise
        self.vet(lines, channels)
        trace = self._timed(summed(channels, self.settings.voltage))
        return self.allowing_for(_rounding(records, trace), trace, "have it print more digits")

    def _timed(self, readings: Readings) -> Trace:
        elapsed, stamps = self._ended - self._began, readings.get("time", np.zeros(1))
        if len(np.unique(stamps[~np.isnan(stamps)])) < 2:
            arrays = arrays_of(readings)
            return Trace.at_rate(len(signal_of(arrays)) / elapsed, **arrays, clock="host")
        trace = timed_trace(readings)
        if trace is None:
            raise MeasurementError(f"{self.identity}: its clock restarted or stopped")
        covered = trace.time[-1] - trace.time[0]
        if abs(covered - elapsed) > 0.5 * max(elapsed, covered) + 1:
            raise MeasurementError(
                f"{self.identity}: its times cover {covered:.3g} s, but {elapsed:.3g} s passed; "
                "check the unit of the time in options.columns"
            )
        return trace
