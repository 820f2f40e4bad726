"""Captures at 100 kS/s while the program holds the GIL, with our driver and with a reader thread.

The simulated PPK2 writes to a pseudo-terminal and, like a real one, drops what is not read in
time. POSIX only. Usage: busy_capture.py [SECONDS]
"""

import contextlib
import multiprocessing
import os
import random
import select
import sys
import threading
import time
import tty
from collections.abc import Iterator

import serial

from power import MeterSettings, analyze, open_meter
from power.simulators import Faults, pulses
from power.simulators.ppk2 import Ppk2

FIFO_BYTES = 4096


def serve(descriptor: int) -> None:
    meter, fifo = Ppk2(pulses(), 1.0, Faults(), 0), b""
    os.set_blocking(descriptor, False)
    latest = excused = time.perf_counter()
    while True:
        asked = select.select([descriptor], [], [], 0.001)[0]
        now = time.perf_counter()
        if now - latest > 0.02:  # the simulator itself was held up, and now sends a burst
            excused = now + 0.01
        latest = now
        fifo += meter.stream(now)
        fifo += meter.receive(os.read(descriptor, 100), now) if asked else b""
        with contextlib.suppress(BlockingIOError):
            while fifo:
                fifo = fifo[os.write(descriptor, fifo) :]
        if now > excused:
            fifo = fifo[: FIFO_BYTES + len(fifo) % 4]


@contextlib.contextmanager
def meter_port() -> Iterator[str]:
    master, slave = os.openpty()
    tty.setraw(slave)
    child = multiprocessing.get_context("fork").Process(target=serve, args=(master,), daemon=True)
    child.start()
    yield os.ttyname(slave)
    child.kill()


def keep_busy(seconds: float) -> None:
    values, end = [random.random() for _ in range(1_000_000)], time.monotonic() + seconds
    while time.monotonic() < end:
        sorted(values)


def with_driver(seconds: float) -> None:
    with meter_port() as port:
        settings = MeterSettings(kind="ppk2", port=port, voltage="3 V", allowed_loss="100 %")
        with open_meter(settings) as meter:
            meter.start()
            keep_busy(seconds)
            trace = meter.stop()
    found = analyze(trace, allowed_loss=1)
    print(f"driver: {found.samples:,} samples, {found.lost_samples:,} lost")


def with_thread(seconds: float) -> None:
    sizes, stopping = [], threading.Event()
    with meter_port() as name, serial.Serial(name, timeout=0.05) as port:

        def read() -> None:
            while not stopping.is_set():
                sizes.append(len(port.read(1 << 16)))

        reader, began = threading.Thread(target=read), time.monotonic()
        reader.start()
        port.write(b"\x0c\x01\x06")
        keep_busy(seconds)
        stopping.set()
        reader.join()
    print(f"thread: {1 - sum(sizes) / 4e5 / (time.monotonic() - began):.0%} of the samples lost")


if __name__ == "__main__":
    duration = float(sys.argv[1]) if len(sys.argv) > 1 else 60.0
    with_driver(duration)
    with_thread(duration / 6)
