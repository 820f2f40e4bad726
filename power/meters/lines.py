"""Meters that print a line of text for each reading: sketches for the INA219, INA226 or INA228."""

import re
import time
from collections import defaultdict
from dataclasses import replace

import numpy as np
from pydantic import Field

from power.errors import InputError, MeasurementError
from power.headers import Header, choose, header_of
from power.meters.link import PATIENCE
from power.meters.meter import SerialMeter
from power.meters.readings import NUMBER, numbers, timed_trace
from power.settings import Amperes, Section, read_section
from power.timeline import Readings, arrays_of
from power.trace import Trace

_LABELLED = re.compile(rf"([A-Za-z][^:=,;\t]{{0,40}}?)\s*[:=]\s*({NUMBER})\s*([munµ]?[AVWs]\b)?")
_OVERFLOW = re.compile(r"(?<!no )(overflow|\bovf\b|over.?range)", re.IGNORECASE)
_SEPARATOR = re.compile(r"\s*[,;]\s*|\s+")
_ROLES = ("time", "current", "power", "voltage", "shunt", "marker")
_MAX_READINGS = 5_000_000
_MAX_LINE = 1000


class LineOptions(Section):
    baud: int = Field(115200, ge=50, le=20_000_000)
    columns: tuple[str, ...] = ()
    """A header for each column of a line. Without them, values have labels: `Current: 1 mA`."""
    current_limit: Amperes | None = None


class LineMeter(SerialMeter):
    pins: tuple[str, ...] | None = None
    preset: dict[str, object] = {}

    def configure(self) -> None:
        given = self.preset | self.settings.options
        self._options = read_section(LineOptions, given, "", "options")
        self.baud, self._partial = self._options.baud, b""
        self._headers = [self._header(n, text) for n, text in enumerate(self._options.columns)]
        if self._headers:
            self._choose(self._headers)

    def _header(self, index: int, text: str) -> Header:
        header = header_of(index, text)
        is_marker = header.name.lower() == (self.settings.marker or "marker").lower()
        return replace(header, role="marker") if is_marker else header

    def _choose(self, headers: list[Header]) -> dict[str, Header]:
        usable = [header for header in headers if header.unit or header.role == "marker"]
        found = {role: header for role in _ROLES if (header := choose(usable, role))}
        if not found.keys() & {"current", "power"}:
            raise InputError(
                "no column is a current or a power with its unit; name each of a line's values, "
                'like options.columns = ["time [ms]", "voltage [V]", "current [mA]"]'
            )
        if found.keys() >= {"current", "voltage"}:  # an INA chip's power has far coarser steps
            found.pop("power", None)
        if not found.keys() & {"voltage", "power"}:
            self.check_voltage()
        if self.settings.marker and "marker" not in found:
            raise InputError(f"the marker {self.settings.marker} is not among options.columns")
        return found

    def receive(self) -> list[tuple[float, str]]:
        """Whole lines, with their times of arrival."""
        lines = []
        for arrival, data in self.link.read(0.05):
            *whole, rest = re.split(rb"[\r\n]", self._partial + data)
            self._partial = rest[:_MAX_LINE]
            lines += [(arrival, raw[:_MAX_LINE].decode(errors="replace").strip()) for raw in whole]
        if not self.simulated and any("simulated" in line.lower() for _, line in lines):
            self.identity = f"simulated {self.identity}"
        return [(arrival, line) for arrival, line in lines if line]

    def _cells(self, line: str) -> dict[str, str]:
        """A line's values by their headers. Empty for a banner or a remark."""
        if _OVERFLOW.search(line):
            raise MeasurementError(f'{self.identity}: it went over range: "{line[:60]}"')
        if not self._headers:
            found = _LABELLED.findall(line)
            return {f"{name} [{unit}]" if unit else name: text for name, text, unit in found}
        if line[0] not in "0123456789+-.":
            return {}
        cells = _SEPARATOR.split(re.sub(r"(?<=-\d\d) (?=\d\d:)", "T", line).strip(",;"))
        cells = cells if len(cells) == len(self._headers) else [""] * len(self._headers)
        return {str(n): cell for n, cell in enumerate(cells)}

    def greet(self) -> bool:
        """Listens for whole readings, and writes nothing. Opening the port may restart a sketch."""
        self.identity = self.identity or f"line meter on {self.link.port}"
        seen: dict[str, int] = defaultdict(int)
        deadline, heard = time.perf_counter() + 2 * PATIENCE, ""
        while max(seen.values(), default=0) < 3:
            late = time.perf_counter() > deadline
            for _, line in self.receive():
                heard = line
                for label in (label for label, text in self._cells(line).items() if text):
                    seen[label] += 1
            if late and heard and max(seen.values(), default=0) < 3:
                raise InputError(
                    f'{self.link.port}: lines like "{heard[:60]}" hold no readings; check '
                    "options.baud, and name each value of a line in options.columns"
                )
            if late and not heard:
                return False
        labels = [label for label, count in seen.items() if count > 1]
        self._labels = labels if not self._headers else [str(h.index) for h in self._headers]
        labelled = [self._header(n, label) for n, label in enumerate(labels)]
        self._columns = self._choose(self._headers or labelled)
        return True

    def keep_awake(self) -> None:
        """Called at the start of a capture, and once a minute during it."""

    def start(self, duration: float | None = None) -> None:
        self.keep_awake()
        self._began = time.perf_counter()

    def _rows(self, end: float) -> list[dict[str, str]]:
        """The readings that arrive from the start up to `end`. A label that repeats starts one."""
        rows: list[dict[str, str]] = [{}]
        latest = woken = time.perf_counter()
        while len(rows) < _MAX_READINGS:
            lines, now = self.receive(), time.perf_counter()
            for arrival, line in (pair for pair in lines if pair[0] >= self._began):
                cells = self._cells(line)
                if cells.keys() & rows[-1].keys():
                    if arrival > end and len(rows) > 2:
                        self._ended = arrival
                        return rows[1:]  # the first may be a part of one
                    rows.append({})
                rows[-1] |= cells
                latest = now if cells else latest
            if now - latest > PATIENCE:
                raise MeasurementError(f"{self.identity}: it fell silent; check its cable")
            if now - woken > 60:
                woken = now
                self.keep_awake()
        raise InputError(f"a line meter's capture has at most {_MAX_READINGS:,} readings")

    def vet(self, texts: list[str], readings: Readings) -> None:
        """Refuse readings that cannot be true. `texts` are those of the current, or the power."""
        signal, limit = readings.get("current", readings.get("power")), self._options.current_limit
        assert signal is not None
        if limit and "current" in readings and (np.abs(signal) >= 0.99 * limit).any():
            raise MeasurementError(f"{self.identity}: the current went over range")
        shunt = np.nan_to_num(np.abs(readings.get("shunt", np.zeros(len(signal)))))
        if not signal.any() or ((signal == 0) & (shunt > max(1e-4, shunt.max() / 2))).sum() > 2:
            raise MeasurementError(
                f"{self.identity}: the current is stuck at zero; check the wiring, and have the "
                "sketch set the chip's calibration again, which a load step can wipe"
            )

    def finish(self, duration: float | None) -> Trace:
        rows = self._rows(self._began + duration if duration else time.perf_counter())
        texts = {
            role: [row.get(self._labels[header.index], "") for row in rows]
            for role, header in self._columns.items()
        }
        readings = {
            role: numbers(texts[role]) * (header.unit.scale if header.unit else 1.0)
            for role, header in self._columns.items()
        }
        self.vet(texts.get("current") or texts["power"], readings)
        stamps = readings.get("time", np.zeros(1))
        if len(np.unique(stamps[~np.isnan(stamps)])) < 2:
            rate = len(rows) / (self._ended - self._began)
            return Trace.at_rate(rate, **arrays_of(readings), clock="host")
        return self._timed(readings)

    def _timed(self, readings: Readings) -> Trace:
        trace = timed_trace(readings)
        if trace is None:
            raise MeasurementError(f"{self.identity}: its clock restarted or stopped")
        elapsed, covered = self._ended - self._began, trace.time[-1] - trace.time[0]
        if abs(covered - elapsed) > 0.5 * max(elapsed, covered) + 1:
            raise MeasurementError(
                f"{self.identity}: its times cover {covered:.3g} s, but {elapsed:.3g} s passed; "
                "check the unit of the time in options.columns"
            )
        return trace
