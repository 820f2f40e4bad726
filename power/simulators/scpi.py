"""Simulated SCPI instruments: the Keithley 2400 and 2450, and a bench supply that is polled."""

import re

import numpy as np

from power.simulators.server import UnpluggedError
from power.simulators.simulator import LineSimulator, Pins
from power.trace import Floats

_SHARED = (
    "*CLS *RST SOUR:FUNC SENS:FUNC SENS:CURR:RANG SOUR:VOLT OUTP SENS:CURR:NPLC ABOR INIT TRAC:CLE"
)


class Keithley2400(LineSimulator):
    """Each reading is the mean over its aperture, and goes to a buffer."""

    rate, limit, capacity = 50.0, 105e-6, 2500
    name, line_end = "KEITHLEY INSTRUMENTS INC.,MODEL 2400,simulated,C30", "\r"
    known = (
        f"{_SHARED} SOUR:VOLT:MODE SOUR:DEL SENS:FUNC:CONC SENS:CURR:PROT SYST:AZER:STAT FORM:ELEM "
        "TRAC:TST:FORM TRIG:COUN SOUR:VOLT:RANG TRAC:POIN TRAC:FEED TRAC:FEED:CONT"
    )
    relative = 0.0
    """An offset that another user left, which is taken from each reading."""
    errors: tuple[str, ...] = ()
    _armed = False
    _buffer: tuple[tuple[float, float], ...] = ()

    def sense(self, times: Floats) -> tuple[Floats, Pins]:
        current, pins = self.sense_finely(times, 200)
        return np.minimum(current, self.limit).mean(axis=1) - self.relative, pins[:, 0]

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
            return text[:middle] + text[middle + self.faults.lose_bytes * self.struck :]
        counts = ("TRAC:POIN:ACT?", "TRAC:ACT?")
        return str(len(self._buffer)) if header in counts else None

    def _set(self, header: str, argument: str, now: float) -> None:
        value = float(argument) if re.fullmatch(r"\d+\.?\d*(e-\d+)?", argument) else 0.0
        if header == "*RST":
            self.powered, self.voltage, self.limit, self.relative = False, 0.0, 105e-6, 0.0
        elif header == "*CLS":
            self.errors = ()
        elif header == "TRAC:FEED:CONT":
            self._armed = argument == "NEXT"
        elif header == "TRAC:FEED" and self._armed:
            self.errors += ('+800,"Illegal with storage active"',)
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
        reply = None
        if header == "*IDN?":
            reply = self.name
        elif header == "SYST:ERR?":
            reply, self.errors = (*self.errors, '0,"No error"')[0], self.errors[1:]
        elif header in self.known.split():
            self._set(header, argument, now)
        elif (reply := self.query(header, now)) is None:
            self.errors += ('-113,"Undefined header"',)
        return b"" if reply is None else (reply + self.line_end).encode()


class Keithley2450(Keithley2400):
    capacity = 100_000
    name, line_end = "KEITHLEY INSTRUMENTS,MODEL 2450,simulated,1.7.12b", "\n"
    known = (
        f"{_SHARED} SENS:AZER:ONCE SOUR:VOLT:ILIM SENS:CURR:AZER SOUR:VOLT:READ:BACK "
        "SOUR:VOLT:DEL TRIG:LOAD"
    )

    def reading(self, time: float, current: float) -> str:
        return f"{time:.6f},{current:.6E}"


class Supply(Keithley2400):
    """It answers :MEAS:CURR? with the mean of the last 20 ms, and 9.9E+37 above 1 A."""

    name, line_end, known = "ACME,SUPPLY,simulated,1.0", "\n", "*CLS"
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
        cut = self.faults.lose_bytes * (self._asked == 10)
        return None if hit and self.faults.silence else text[:4] + text[4 + cut :]
