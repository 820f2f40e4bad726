"""ST's STLINK-V3PWR, as the scripts of ST's x-cube-n6-ai-power-measurement drive it.

Experimental: what its metadata frames hold is not published, so only the clock shows lost samples.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from power.errors import BenchError, InputError
from power.meters.powershield import PowerShield
from power.meters.settings import MeterSettings
from power.ports import find_ports

# The product's name, which both ports may carry, also has PWR in it.
_METER_PORT = re.compile("VCP-PWR|COM Port PWR", re.IGNORECASE)


class StlinkV3pwr(PowerShield):
    baud = 100_000
    pins = ()
    supply = (1.6, 3.6)
    rated_current = 0.5
    stated_accuracy = None
    stamped = False

    def __init__(self, settings: MeterSettings, folder: Path = Path()) -> None:
        super().__init__(settings, folder)
        if self.text:
            raise InputError('options.encoding: a V3PWR is read only in "binary"; leave it out')

    def ports(self, wanted: str) -> Iterable[str]:
        """Its other port is the board's UART, which must not be written to."""
        found = find_ports(wanted)
        names = [p.name for p in found if _METER_PORT.search(p.description) or len(found) == 1]
        if not names:
            choices = " or ".join(port.name for port in found)
            raise BenchError(f"{wanted}: its ports look alike; name the meter's, {choices}")
        return names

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
