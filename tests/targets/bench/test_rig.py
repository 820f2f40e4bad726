"""A board is found on whichever of its probe's ports, and at whichever rate, it answers."""

import os
import select
import termios
import threading
import tty
from contextlib import contextmanager

import pytest

from power import ports
from targets.bench.rig import Rig
from targets.bench.settings import BenchSettings
from targets.trial.errors import UnreachableError
from targets.trial.images import Image

# These are the replies of MLPerf Tiny's api/internally_implemented.cpp.
REPLIES = {
    b"name": b"m-name-dut-[kit]\r\nm-ready\r\n",
    b"profile": b"m-profile-[ULPMark for tinyML Firmware V0.0.1]\r\nm-model-[kws01]\r\nm-ready\r\n",
}


@contextmanager
def uart(speed):
    """It answers only at this speed, as a real one does. With None it is silent."""
    near, far = os.openpty()
    tty.setraw(far)
    done = threading.Event()

    def serve():
        heard = b""
        while not done.is_set():
            if select.select([near], [], [], 0.02)[0]:
                *commands, heard = (heard + os.read(near, 100)).split(b"%")
                for command in commands if termios.tcgetattr(far)[5] == speed else ():
                    os.write(near, REPLIES.get(command.strip(), b"m-ready\r\n"))

    thread = threading.Thread(target=serve)
    thread.start()
    try:
        yield ports.Port(os.ttyname(far), "probe", "0683", None)
    finally:
        done.set()
        thread.join()
        os.close(near)
        os.close(far)


def greeted(monkeypatch, folder, speeds, **settings):
    with uart(speeds[0]) as first, uart(speeds[1]) as second:
        monkeypatch.setattr(ports, "list_ports", lambda: [first, second])
        rig = Rig(BenchSettings(protocol="mlperf", port="0683", **settings), folder)
        try:
            rig.bring_up(Image("only", {}), folder / "log")
            return rig.identity, rig.link.baud
        finally:
            rig.close()


def test_the_second_port_of_a_probe_is_tried(monkeypatch, tmp_path):
    found = greeted(monkeypatch, tmp_path, [None, termios.B115200], timeout="30 s")
    assert found == ("kit, model kws01", 115200)


def test_mlperf_firmware_is_found_at_its_energy_modes_rate(monkeypatch, tmp_path):
    found = greeted(monkeypatch, tmp_path, [termios.B9600, None], timeout="30 s")
    assert found == ("kit, model kws01", 9600)


def test_a_stated_rate_is_the_only_one_tried(monkeypatch, tmp_path):
    with pytest.raises(UnreachableError, match="at 115200 baud"):
        greeted(monkeypatch, tmp_path, [termios.B9600] * 2, baud=115200, timeout="4 s")
