"""ST's PowerShield (X-NUCLEO-LPM01A) and STLINK-V3PWR, which share the shell of manual UM2269."""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from power.errors import BenchError, InputError, MeasurementError, OverRangeError
from power.meters.link import PATIENCE
from power.meters.meter import SerialMeter
from power.meters.recording import Recording
from power.meters.st_decoder import STRETCH, BinaryDecoder, StDecoder, TextDecoder
from power.ports import find_ports
from power.quantities import show
from power.settings import Hertz, Section, read_section
from power.trace import Capture, Trace

_RATES = (1000, 2000, 5000, 10_000, 20_000, 50_000, 100_000)
_FASTEST_TEXT = 5000
_CALIBRATION_S = 1.5
_STOP_REPLY = re.compile(rb"(\r\n)?(PowerShield > )?ack stop")


class _Options(Section):
    encoding: Literal["binary", "ascii"] | None = None
    rate: Hertz | None = None


class PowerShield(SerialMeter):
    baud = 3_686_400
    pins: tuple[str, ...] = ("D7",)
    pin_gives_events = True
    supply: tuple[float, float] = (1.8, 3.3)
    only_supplies = True
    stated_accuracy: float | None = 0.03
    """ST states 2 % for the current (UM2243, section 10), 1 % for the voltage (UM2269, 4.4)."""
    rate: float
    rated_current = 0.05
    stamped = True
    """A time stamp is known to follow every thousand samples."""
    release: tuple[bytes, ...] = (b"pwr off\r\n", b"hrc\r\n")

    def configure(self) -> None:
        options = read_section(_Options, self.settings.options, "", "options")
        self.text = (options.encoding or ("ascii" if self.settings.marker else "binary")) == "ascii"
        rates = [rate for rate in _RATES if rate <= _FASTEST_TEXT or not self.text]
        self.rate = options.rate or rates[-1]
        if self.rate not in rates:
            allowed = ", ".join(show(rate, "frequency") for rate in rates)
            raise InputError(f"options.rate: in this encoding, choose from {allowed}")
        if self.settings.marker and not self.text:
            raise InputError('options.encoding: only "ascii" carries the marker pin')
        self._millivolts = round(self.check_voltage(*self.supply) * 1000)
        self._clean = True

    def ask(self, command: str, timeout: float = PATIENCE) -> str | None:
        """Return the line that acknowledges a command, or None if it is refused or unanswered."""
        self.link.write(f"{command}\r\n".encode())
        word = re.escape(command.split()[0]).encode()
        pattern = rb"\b(ack|err|error):? (?:%s|STLINK)[^\n]*\n" % word
        reply = self.link.expect(pattern, timeout)
        return reply[0].decode(errors="replace").strip() if reply and reply[1] == b"ack" else None

    def tell(self, *commands: str) -> None:
        for command in commands:
            if self.ask(command) is None:
                detail = self.link.drain().decode(errors="replace").strip()[:100] or "no detail"
                raise BenchError(
                    f'{self.link.port}: the meter does not accept "{command}" ({detail}); '
                    "check its firmware's version, or reset it"
                )

    def quieten(self) -> None:
        self.link.write(b"\r\nstop\r\n")
        self.link.drain(0.15)

    def take_control(self) -> str | None:
        """Return the meter's name and number. The first `htc` often fails."""
        reply = (self.ask("htc", 1.0) or self.ask("htc")) and self.ask("powershield")
        return reply and f"ST PowerShield {reply.split('powershield')[-1].strip()}"

    def greet(self) -> bool:
        self.quieten()
        self.identity = self.take_control() or ""
        return bool(self.identity)

    def stream_settings(self) -> list[str]:
        """List all that shapes the stream, since another program may have left it otherwise."""
        fixed = ["acqmode dyn", "funcmode optim", "output current", "trigdelay 0", "pwrend on"]
        encoding = "ascii_dec" if self.text else "bin_hexa"
        events = ["eventsrc d7 fal"] if self.settings.marker else []
        return [*fixed, f"format {encoding}", f"freq {self.rate / 1000:.0f}k", *events]

    def set_up(self) -> None:
        self.link.write_at_end(b"\r\nstop\r\n", *self.release)
        self.ask("status", 1.0)  # clears an old error
        # A new voltage starts a calibration, which outlasts its acknowledgement.
        self.tell("pwr off", f"volt {self._millivolts}m")
        time.sleep(0 if self.simulated else _CALIBRATION_S)
        self.tell(*self.stream_settings(), "acqtime inf", "trigsrc sw", "pwr on")

    def _count(self, data: bytes) -> float:
        if self.text:
            return data.count(b"-") + data.count(b"+")
        return max(len(data) - 9 * data.count(b"\xf0\xf3") - 2 * data.startswith(b"\r\n"), 0) / 2

    def start(self, duration: float | None = None) -> None:
        if not self._clean:  # over range it latches an error, and cuts the power
            self.quieten()
            self.ask("status", 1.0)
            self.tell("pwr on")
        self._clean = False
        self.tell("start")
        self._recording = Recording(self.link, self.rate, self._count)
        self._explained(self._recording.await_first)

    def _decoder(self) -> StDecoder:
        kind = TextDecoder if self.text else BinaryDecoder
        return kind(self.rate, 2 * self.rated_current, stamped=self.stamped)

    def _explained(self, wait: Callable[[], None]) -> None:
        """A meter that falls silent has often said why."""
        try:
            wait()
        except MeasurementError:
            self.link.write(b"stop\r\n")
            decoder = self._decoder()
            for _ in self._decode(self._recording, decoder):
                pass
            if decoder.ended:  # UM2269 gives over-current the same tag as the end
                raise OverRangeError(
                    f"{self.identity}: it stopped by itself, as it does over range"
                ) from None
            raise

    def finish(self, duration: float | None) -> Capture:
        recording = self._recording
        self._explained(lambda: recording.run(duration))
        if self.stamped:  # the next stamp vouches for the last samples
            self._explained(lambda: recording.extend(STRETCH + 20))
        self.link.write(b"stop\r\n")
        # A reply that overtakes the stream's end would be read as samples.
        recording.append(_STOP_REPLY.split(self.link.drain(0.1))[0])
        self._clean = True
        return Capture(lambda: self._decode(recording, self._decoder()))

    def _decode(self, recording: Recording, decoder: StDecoder) -> Iterator[Trace]:
        count = 0
        for data in recording.blocks():
            try:
                current = decoder.feed(data, final=not data)[: recording.wanted - count]
            except MeasurementError as error:
                self._clean = False
                limit = show(self.rated_current, "current")
                raise MeasurementError(f"{self.identity}: {error} (its range is {limit})") from None
            block = Trace.at_rate(self.rate, count, current=current)
            if self.settings.marker:
                passed = np.searchsorted(decoder.events, count + np.arange(len(block)), "right")
                block = replace(block, marker=passed % 2 == 1)
            if not data and not self.stamped:
                block = replace(block, unplaced_loss=recording.samples_behind)
            count += len(block)
            yield block


class StlinkV3pwr(PowerShield):
    """What its metadata frames hold is not published, so only the clock shows lost samples."""

    baud = 100_000
    pins = ()
    supply = (1.6, 3.6)
    rated_current = 0.5
    stated_accuracy = None
    stamped = False
    release = (b"pwr off\r\n",)

    def configure(self) -> None:
        super().configure()
        if self.text:
            raise InputError('options.encoding: a V3PWR is read only in "binary"; leave it out')

    def ports(self, wanted: str) -> list[str]:
        """Its other port is the board's UART, which must not be written to."""
        found = find_ports(wanted, self.settings.kind)
        if names := [port.name for port in found if port.is_meter]:
            return names
        if len(found) > 1:
            choices = " or ".join(port.name for port in found)
            raise BenchError(f"{wanted}: its ports look alike; name the meter's, {choices}")
        number = found[0].serial_number
        siblings = find_ports(number, self.settings.kind) if number else []
        if own := [port.name for port in siblings if port.is_meter]:
            raise InputError(f"{wanted} is the V3PWR's port for the board's UART; name {own[0]}")
        return [found[0].name]

    def take_control(self) -> str | None:
        reply = self.ask("powershield")
        if reply is None or "V3PWR" not in reply:
            return None
        self.tell("power_monitor")
        return f"{reply.removeprefix('ack ')} (experimental driver)"

    def stream_settings(self) -> list[str]:
        return ["format bin_hex", f"freq {self.rate:.0f}", "trigdelay 0m"]

    def set_up(self) -> None:
        # ST's scripts send neither. Firmware that knows them may have been left otherwise.
        for command in ("output current", "pwrend on"):
            self.ask(command, 1.0)
        super().set_up()
