"""A simulated PowerShield and STLINK-V3PWR: ST's shell, and both encodings of its samples."""

import itertools
import re

import numpy as np

from power.simulators.simulator import LineSimulator, Pins
from power.trace import Floats

_NUMBER = re.compile(r"(\d+)([umk]?)")
_PREFIXES = {"u": 1e-6, "m": 1e-3, "": 1.0, "k": 1e3}
_FINE_RATE = 100_000


class PowerShield(LineSimulator):
    """It starts as the MLPerf runner leaves one: sending joules, in text."""

    rate, voltage = 1000.0, 3.3
    prompt, trips_at = "\r\nPowerShield > ", 0.059
    settings = {"format": "ascii_dec", "output": "energy"}
    choices = "acqmode funcmode output format trigsrc pwrend eventsrc acqtime trigdelay pwr"
    greetings = {"htc": "htc", "powershield": "powershield simulated-0001"}
    clock_ms = 281_000
    _events = 0
    _was_high = False
    _tripped = False

    def _apply(self, word: str, argument: str) -> bool:
        number = _NUMBER.fullmatch(argument)
        value = int(number[1]) * _PREFIXES[number[2]] if number else 0.0
        if word == "volt" and 1.6 <= value <= 3.6:
            self.voltage = value
        elif word == "freq" and 1 <= value <= _FINE_RATE:
            self.rate = value
        elif word in self.choices.split():
            self.settings = self.settings | {word: argument}
            self.powered = argument == "on" if word == "pwr" else self.powered
        else:
            return False
        return True

    def answer(self, line: str, now: float) -> bytes:
        word, argument = (*line.split(), "")[:2]
        before, reply = b"", self.greetings.get(word)
        if word == "stop":
            before, reply, self.started = self._ending(), line, None
        elif word == "status":
            reply = "status error: overcurrent" if self._tripped else "status ok"
            self._tripped = False
        elif word == "start" and not self._tripped:
            self.begin(now)
            reply = line
        elif self._apply(word, argument):
            reply = line
        text = f"ack {reply}" if reply else f"error {line}\r\nError detail: not accepted"
        return before + f"{self.prompt}{text}\r\n\r\n".encode()

    @property
    def _text(self) -> bool:
        return self.settings["format"] == "ascii_dec"

    def _ending(self) -> bytes:
        if self.started is None:
            return b""
        summary = b"\r\nsummary beg\r\n0001-09\r\n9999-05\r\nsummary end\r\n"
        return (b"\r\nend" if self._text else b"\xf0\xf4\xff\xff") + summary

    def sense(self, times: Floats) -> tuple[Floats, Pins]:
        """In place of the pins, tell whether the marker input fell during each sample."""
        current, pins = self.sense_finely(times, int(_FINE_RATE / self.rate))
        high = pins.ravel() & 1 == 1
        fell = np.append(self._was_high, high[:-1]) & ~high
        self._was_high = bool(high[-1])
        noise = self.random.normal(1, 0.002, len(times))
        return current.mean(axis=1) * noise, fell.reshape(pins.shape).any(axis=1).astype(np.uint8)

    def _stamp(self, number: int) -> bytes:
        ms = round(number / self.rate * 1000) + self.clock_ms
        if self._text:
            return (
                f"\r\nTimeStamp: {ms // 1000 % 1000:03}s {ms % 1000:03}ms, buff 00%\r\n\0".encode()
            )
        return b"\xf0\xf3" + ms.to_bytes(4, "big") + b"\x00\xff\xff"

    def _words(self, values: Floats, fell: Pins) -> bytes:
        values = np.maximum(values, 1e-10)
        if not self._text:
            powers = np.floor(np.log(4094 / values) / np.log(16)).clip(0, 14).astype(int)
            words = powers << 12 | np.rint(values * 16.0**powers).astype(int)
            return bytes(words.astype(">u2").tobytes())
        lines = []
        for value, event in zip(values, fell, strict=True):
            if event and "eventsrc" in self.settings:
                lines.append(f"event {self._events % 100:02} ris\r\n")
                self._events += 1
            digits, _, power = f"{value:.3e}".partition("e")
            lines.append(f"{digits.replace('.', '')}{int(power) - 3:+03}\r\n")
        return "".join(lines).encode()

    def encode(self, numbers: Pins, current: Floats, pins: Pins) -> bytes:
        if (current > self.trips_at).any():
            self.started, self.powered, self._tripped = None, False, True
            error = b"error: overcurrent\r\n"
            return b"\r\n" + error if self._text else b"\xf0\xf1" + error + b"\xff\xff"
        if self.settings["output"] == "energy":
            current = current * self.voltage / self.rate
        cuts = [0, *np.flatnonzero(numbers % 1000 == 0), len(numbers)]
        return b"".join(
            (self._stamp(int(numbers[first])) if n else b"")
            + self._words(current[first:end], pins[first:end])
            for n, (first, end) in enumerate(itertools.pairwise(cuts))
            if first < end
        )


class StlinkV3pwr(PowerShield):
    prompt, trips_at = "", 0.55
    greetings = {"powershield": "STLINK-V3PWR simulated-0001", "power_monitor": "power_monitor"}

    def _stamp(self, number: int) -> bytes:
        """Send frames that a host can only skip, with bytes in them that could mislead it."""
        return b"" if self._text else b"\xf0\xf5\xff\xff\xf0\x01\xff\xff\xf0\xf9\x01\xff\xff"
