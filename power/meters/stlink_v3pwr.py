"""ST's STLINK-V3PWR, as the scripts of ST's x-cube-n6-ai-power-measurement drive it.

Experimental: what its metadata frames hold is not published, so only the clock shows lost samples.
"""

from collections.abc import Iterable

from power.meters.powershield import PowerShield
from power.ports import find_ports


class StlinkV3pwr(PowerShield):
    baud = 100_000
    pins = ()
    supply = (1.6, 3.6)
    rated_current = 0.5
    stamped = False

    def ports(self, wanted: str) -> Iterable[str]:
        """Its other port is the board's UART, which must not be written to."""
        found = find_ports(wanted)
        return [p.name for p in found if "PWR" in p.description.upper() or len(found) == 1]

    def take_control(self) -> str | None:
        reply = self.ask("powershield")
        if reply is None or "V3PWR" not in reply:
            return None
        self.tell("power_monitor")
        return f"{reply.removeprefix('ack ')} (experimental driver)"

    def stream_settings(self) -> list[str]:
        return [f"format {'ascii_dec' if self.text else 'bin_hex'}", f"freq {self.rate:.0f}"]
