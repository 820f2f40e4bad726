"""Finding serial ports. Nothing here opens one."""

from dataclasses import dataclass
from pathlib import Path

from serial.tools.list_ports import comports

_METERS_BY_USB_ID = {
    (0x1915, 0xC00A): "ppk2",
    (0x0483, 0x5740): "powershield",  # ST's generic serial port, so other devices share it
    (0x0483, 0x3757): "stlink-v3pwr",
}


@dataclass(frozen=True)
class Port:
    name: str
    description: str
    serial_number: str | None
    meter: str | None
    """Its USB identity suggests this kind of meter."""


def list_ports() -> list[Port]:
    return [
        Port(
            port.device,
            " ".join(dict.fromkeys(filter(None, [port.description, port.interface]))),
            port.serial_number,
            _METERS_BY_USB_ID.get((port.vid or 0, port.pid or 0)),
        )
        for port in sorted(comports())
    ]


def find_ports(wanted: str) -> list[Port]:
    """List the ports that a name, a pyserial URL or a USB serial number stands for: one or more."""
    if "://" not in wanted and not Path(wanted).is_absolute():
        matches = [p for p in list_ports() if (p.serial_number or "").lower() == wanted.lower()]
        if matches:
            return matches
    return [Port(wanted, "", None, None)]
