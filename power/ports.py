"""Finding serial ports, and keeping drivers off other instruments. Nothing here opens a port."""

import contextlib
import os
import re
from dataclasses import dataclass

import serial

from power.errors import InputError

_METERS_BY_USB_ID = {
    (0x1915, 0xC00A): "ppk2",
    (0x0483, 0x5740): "powershield",
    (0x0483, 0x3757): "stlink-v3pwr",
    (0x04D8, 0xEEE4): "currentranger",
    (0x04D8, 0xEEE5): "currentranger",
}
_METER_PORTS = {
    # This is ST's generic serial port, which many boards share.
    "powershield": "PowerShield",
    # Its other port is the board's UART. The product's name, which both may carry, has PWR too.
    "stlink-v3pwr": "VCP-PWR|COM Port PWR",
}


@dataclass(frozen=True)
class Port:
    name: str
    description: str
    serial_number: str | None
    meter: str | None
    """Its USB identity suggests this kind of meter."""

    @property
    def is_meter(self) -> bool:
        """Tell whether this is surely a meter's own port, and not a board's."""
        pattern = _METER_PORTS.get(self.meter or "", "")
        return bool(self.meter and re.search(pattern, self.description, re.IGNORECASE))


def list_ports() -> list[Port]:
    # It loads system libraries, which a study without a real port should not depend on.
    from serial.tools.list_ports import comports

    return [
        Port(
            port.device,
            " ".join(dict.fromkeys(filter(None, [port.description, port.interface]))),
            port.serial_number,
            _METERS_BY_USB_ID.get((port.vid or 0, port.pid or 0)),
        )
        for port in sorted(comports())
    ]


def _device(name: str) -> str:
    """Give one name to a port, however it is written: as a link, as `com7` or in a URL."""
    if name.lower().startswith(("spy://", "alt://", "hwgrep://")):
        with contextlib.suppress(OSError, ValueError):  # opening it will say what is wrong
            name = serial.serial_for_url(name, do_not_open=True).port or name
    if windows := re.fullmatch(r"(?:[\\/]{2}[.?][\\/])?(COM\d+):?", name, re.IGNORECASE):
        return windows[1].upper()
    return os.path.realpath(name).replace("/dev/tty.", "/dev/cu.")  # macOS has both for a port


def find_ports(wanted: str, kind: str | None = None) -> list[Port]:
    """List the ports that a name, a pyserial URL or a USB serial number stands for: one or more.

    They are for a meter of this `kind`, or without one for a board. Another instrument's port is
    refused with InputError, since a greeting can be a command there: `\\r:A` sets a PPK2 to 5 V.
    """
    if wanted.startswith(("socket://", "rfc2217://")):
        return [Port(wanted, "", None, None)]
    listed, device = list_ports(), _device(wanted)
    found = [port for port in listed if (port.serial_number or "").lower() == wanted.lower()]
    found = found or [
        Port(wanted, port.description, port.serial_number, port.meter)
        for port in listed
        if _device(port.name) == device
    ]
    usable = [port for port in found if not port.is_meter or port.meter == kind]
    if found and not usable:
        raise InputError(
            f"{wanted} is a {found[0].meter} meter by its USB identity, and nothing was sent to "
            f"it; name the port of the {f'{kind} meter' if kind else 'board'}, which `dse devices` "
            "lists"
        )
    return usable or [Port(wanted, "", None, None)]
