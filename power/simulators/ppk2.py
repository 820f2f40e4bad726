"""A simulated Nordic PPK2. It solves the calibration formula for the ADC code."""

import numpy as np

from power.simulators.simulator import Pins, Simulator
from power.trace import Floats, hold

# Made up, in the proportions of a real unit's.
_CONSTANTS = {
    "R": np.array([1004.5, 101.2, 10.31, 0.971, 0.0558]),
    "GS": np.array([1e-19, 118.0, 21.0, 2.5, 0.081]),
    "GI": np.array([1.0, 0.968, 0.961, 0.951, 0.954]),
    "O": np.array([118.0, 85.0, 68.0, 57.0, 93.0]),
    "S": np.array([-6e-9, 5e-8, 5e-7, 9e-6, 2.3e-3]),
    "I": np.array([5e-8, -2e-7, 5e-5, -2.5e-4, -8.4e-3]),
    "UG": np.ones(5),
}
_RANGE_TOPS = [50e-6, 500e-6, 5e-3, 50e-3]
_HIGHEST_CODE = 2047
_HYSTERESIS = 1.25
_ARGUMENT_BYTES = {0x0C: 1, 0x0D: 2, 0x11: 1, 0x25: 5}


class Ppk2(Simulator):
    rate = 100_000
    voltage = 3.0
    mode = 1
    _pending = b""
    _range = 0

    def metadata(self) -> bytes:
        lines = ["Calibrated: 0"]
        lines += [f"{k}{n}: {v:.20f}" for k, row in _CONSTANTS.items() for n, v in enumerate(row)]
        lines += [f"VDD: {self.voltage * 1000:.0f}", "HW: 1", f"mode: {self.mode}", "IA: 60"]
        return "\n".join([*lines, "Simulated: 1", "END", ""]).encode()

    def receive(self, data: bytes, now: float) -> bytes:
        data, reply = self._pending + data, b""
        while data and len(data) >= (size := 1 + _ARGUMENT_BYTES.get(data[0], 0)):
            command, argument, data = data[0], int.from_bytes(data[1:size], "big"), data[size:]
            if command == 0x06:
                self.begin(now)
            elif command == 0x07:
                self.started = None
            elif command == 0x0C:
                self.powered = bool(argument)
            elif command == 0x0D:
                self.voltage = argument / 1000
            elif command == 0x11:
                self.mode = argument
            elif command == 0x19:
                reply += self.metadata()
        self._pending = data
        return reply

    def disconnect(self) -> None:
        self.powered = False

    def encode(self, numbers: Pins, current: Floats, pins: Pins) -> bytes:
        up, down = (np.searchsorted(_RANGE_TOPS, current * share) for share in (1, _HYSTERESIS))
        ranges = hold(up, up == down, self._range).clip(up, down)
        self._range = int(ranges[-1]) if len(ranges) else self._range
        k = {name: row[ranges] for name, row in _CONSTANTS.items()}
        rest = np.maximum(current, 0) - k["S"] * self.voltage - k["I"]
        x = 2 * rest / (k["GI"] + np.sqrt(k["GI"] ** 2 + 4 * k["GS"] * rest))
        exact = (x * 163840 * k["R"] / 1.8 + k["O"]) / 4
        codes = np.rint(exact + self.random.normal(0, 0.6, len(exact))).clip(0, _HIGHEST_CODE)
        words = codes.astype(int) | ranges << 14 | numbers % 64 << 18 | pins.astype(int) << 24
        return bytes(words.astype("<u4").tobytes())
