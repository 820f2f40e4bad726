"""Simulated SCPI instruments: the Keithley 2400 and 2450, and a bench supply that is polled.

They act on the commands that shape the readings, and accept every other.
"""

import re

import numpy as np

from power.simulators.server import UnpluggedError
from power.simulators.simulator import LineSimulator, Pins
from power.trace import Floats


class Keithley2400(LineSimulator):
    """Each reading is the mean over its aperture, and goes to a buffer."""

    rate, limit, capacity = 50.0, 105e-6, 2500
    name, line_end = "KEITHLEY INSTRUMENTS INC.,MODEL 2400,simulated,C30", "\r"
    _buffer: tuple[tuple[float, float], ...] = ()

    def sense(self, times: Floats) -> tuple[Floats, Pins]:
        current, pins = self.sense_finely(times, 200)
        return np.minimum(current, self.limit).mean(axis=1), pins[:, 0]

    def encode(self, numbers: Pins, current: Floats, pins: Pins) -> bytes:
        readings = zip(numbers / self.rate, current, strict=True)
        self._buffer = (*self._buffer, *readings)[: self.capacity]
        return b""

    def reading(self, time: float, current: float) -> str:
        return f"{current:+.6E},{time:+.6E}"

    def query(self, header: str, now: float) -> str | None:
        if header == "TRAC:DATA?":
            text = ",".join(self.reading(*reading) for reading in self._buffer)
            middle = len(text) // 2
            return text[:middle] + text[middle + self.faults.lose_bytes :]
        counts = ("TRAC:POIN:ACT?", "TRAC:ACT?")
        return str(len(self._buffer)) if header in counts else None

    def _set(self, header: str, argument: str, now: float) -> None:
        value = float(argument) if re.fullmatch(r"\d+\.?\d*(e-\d+)?", argument) else 0.0
        if header == "*RST":
            self.powered, self.voltage, self.limit = False, 0.0, 105e-6
        elif header == "INIT":
            self.begin(now)
        elif header == "ABOR":
            self.started = None
        elif header == "TRAC:CLE":
            self._buffer = ()
        elif header == "OUTP":
            self.powered = argument == "ON"
        elif header == "SOUR:VOLT":
            self.voltage = value
        elif header == "SENS:CURR:NPLC" and value:
            self.rate = 50 / value
        elif header in ("SENS:CURR:PROT", "SOUR:VOLT:ILIM"):
            self.limit = value

    def answer(self, line: str, now: float) -> bytes:
        header, _, argument = line.lstrip(":").partition(" ")
        self._set(header, argument, now)
        replies = {"*IDN?": self.name, "SYST:ERR?": '0,"No error"'}
        reply = replies.get(header) or self.query(header, now)
        return b"" if reply is None else (reply + self.line_end).encode()


class Keithley2450(Keithley2400):
    capacity = 100_000
    name, line_end = "KEITHLEY INSTRUMENTS,MODEL 2450,simulated,1.7.12b", "\n"

    def reading(self, time: float, current: float) -> str:
        return f"{time:.6f},{current:.6E}"


class Supply(Keithley2400):
    """It answers :MEAS:CURR? with the mean of the last 20 ms, and 9.9E+37 above 1 A."""

    name, line_end = "ACME,SUPPLY,simulated,1.0", "\n"
    powered, limit = True, np.inf
    _asked = 0

    def query(self, header: str, now: float) -> str | None:
        if header != "MEAS:CURR?":
            return None
        self._asked += 1
        hit = self._asked >= 10
        if hit and self.faults.unplug:
            raise UnpluggedError
        current = self.sense(np.array([now - 0.01]))[0][0]
        text = f"{9.9e37 if current > 1 else current:+.6E}"
        cut = self.faults.lose_bytes if self._asked == 10 else 0
        return None if hit and self.faults.silence else text[:4] + text[4 + cut :]
