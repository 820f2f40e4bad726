"""No driver writes to another instrument's port, however that port is named."""

import os
import sys

import pytest
from serial.tools.list_ports_common import ListPortInfo

from power import InputError, MeterSettings, open_meter, ports
from power.meters import driver_of

PPK2, V3PWR, ST_GENERIC, RANGER = (
    (0x1915, 0xC00A),
    (0x483, 0x3757),
    (0x483, 0x5740),
    (0x4D8, 0xEEE5),
)


@pytest.fixture
def plug_in(monkeypatch):
    listed = []
    monkeypatch.setattr("serial.tools.list_ports.comports", lambda: listed)

    def add(name, usb_id, description="USB Serial Device"):
        port = ListPortInfo(name, skip_link_detection=True)
        (port.vid, port.pid), port.description, port.serial_number = usb_id, description, "A1B2"
        listed.append(port)

    return add


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("written", ["{device}", "{link}", "ppk2", "a1b2", "spy://{link}"])
def test_a_keithleys_greeting_never_reaches_a_ppk2(plug_in, tmp_path, monkeypatch, written):
    far_end, near_end = os.openpty()
    device, link = os.ttyname(near_end), tmp_path / "ppk2"
    link.symlink_to(device)
    monkeypatch.chdir(tmp_path)
    plug_in(device, PPK2)
    port = written.format(device=device, link=link)
    settings = MeterSettings(kind="keithley-2400", port=port, voltage="1.8 V", powers_board=True)
    with pytest.raises(InputError, match="is a ppk2 meter"), open_meter(settings):
        pass
    os.set_blocking(far_end, False)
    with pytest.raises(BlockingIOError):
        os.read(far_end, 100)
    os.close(far_end)
    os.close(near_end)


@pytest.mark.parametrize(("usb_id", "kind"), [(PPK2, "ppk2"), (RANGER, "currentranger")])
@pytest.mark.parametrize(
    ("listed", "written"),
    [("COM12", "com12"), ("COM12", r"\\.\COM12"), ("/dev/cu.usbmodem1", "/dev/tty.usbmodem1")],
)
def test_a_meters_port_is_for_its_own_driver_and_no_board(plug_in, usb_id, kind, listed, written):
    if sys.platform == "win32" and listed.startswith("/dev"):
        pytest.skip("this is a name of macOS")
    plug_in(listed, usb_id)
    assert [port.name for port in ports.find_ports(written, kind)] == [written]
    with pytest.raises(InputError, match="name the port of the board"):
        ports.find_ports(written)


def test_a_board_may_share_sts_generic_usb_id(plug_in):
    plug_in("COM3", ST_GENERIC, "STM32 Virtual ComPort")
    assert [port.name for port in ports.find_ports("COM3")] == ["COM3"]


def test_a_v3pwr_has_one_port_for_the_meter_and_one_for_the_board(plug_in):
    plug_in("COM3", V3PWR, "STLINK-V3PWR - ST-Link VCP-PWR Ctrl")
    plug_in("COM4", V3PWR, "STLINK-V3PWR - ST-Link VCP Ctrl")
    settings = MeterSettings(kind="stlink-v3pwr", voltage="3 V", powers_board=True)
    meter = driver_of(settings.kind)(settings)
    assert meter.ports("A1B2") == ["COM3"]
    assert [port.name for port in ports.find_ports("A1B2")] == ["COM4"]
    with pytest.raises(InputError, match="name COM3"):
        meter.ports("COM4")
