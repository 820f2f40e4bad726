"""Simulated meters that print lines: an INA sketch, and a CurrentRanger."""

from power.simulators.simulator import Pins, Simulator
from power.trace import Floats

_REMARK = "[INFO] simulated\r\n"
_FORMATS = {"EXPONENT": 0.0, "NANOS": 1e9, "MICROS": 1e6, "MILLIS": 1e3, "ADC": 1.2e3}


class LabelledSketch(Simulator):
    """It prints from the moment that it is powered, as Adafruit's examples do."""

    rate, voltage, powered = 200.0, 3.3, True
    full_scale = 0.8

    def connect(self, now: float) -> bytes:
        self.begin(now)
        return b"ge: 3.3 V\r\n"

    def receive(self, data: bytes, now: float) -> bytes:
        return b""

    def sense(self, times: Floats) -> tuple[Floats, Pins]:
        current, pins = self.sense_finely(times, 50)
        return current.mean(axis=1), pins[:, 25]

    def line(self, number: int, current: float, pins: int) -> str:
        return (
            f"Bus Voltage:   {self.voltage:.2f} V\r\nShunt Voltage: {current * 100:.2f} mV\r\n"
            f"Current:       {current * 1e3:.3f} mA\r\n{_REMARK}\r\n"
        )

    def encode(self, numbers: Pins, current: Floats, pins: Pins) -> bytes:
        return "".join(
            "Overflow! Choose a higher range\r\n"
            if value > self.full_scale
            else self.line(n, value, p)
            for n, value, p in zip(numbers, current, pins, strict=True)
        ).encode()


class CurrentRanger(LabelledSketch):
    """It was left logging in microamperes, and stays in its milliampere range."""

    rate, full_scale = 1000.0, 1e9
    format = "MICROS"

    def connect(self, now: float) -> bytes:
        return Simulator.connect(self, now)

    def receive(self, data: bytes, now: float) -> bytes:
        reply = ""
        for letter in data.decode(errors="replace"):
            if letter == "u" and self.started is None:
                self.begin(now)
            elif letter == "u":
                self.started = None
            if letter in "uU":
                state = "DISABLED" if self.started is None else "ENABLED"
                reply += f"{_REMARK}USB_LOGGING_{state}\r\n"
            elif letter == "f":
                names = list(_FORMATS)
                self.format = names[(names.index(self.format) + 1) % len(names)]
                reply += f"LOGGING_FORMAT_{self.format}\r\n"
        return reply.encode()

    def line(self, number: int, current: float, pins: int) -> str:
        current, scale = min(current, 3.29), _FORMATS[self.format]
        return f"{current * scale:.2f}\r\n" if scale else f"{current * 1e3:.2f}e-3\r\n"
