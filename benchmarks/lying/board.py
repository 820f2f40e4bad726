"""A board and its meter on two loopback ports.

One thread serves both from one timeline, and the meter catches up before the board speaks. A busy
machine therefore delays their bytes, but changes neither their figures nor their order.
"""

import re
import select
import socket
import threading
import time
from collections import deque
from pathlib import Path
from typing import Any

from benchmarks.lying.case import Case
from benchmarks.lying.firmware import Agent, Shell
from benchmarks.lying.lies import SHELL
from benchmarks.lying.meter import LineMeter

_TICK = 0.008


class _Port:
    """Like a serial port, it has one user at a time, and loses what is sent while it has none."""

    def __init__(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.number = self._listener.getsockname()[1]
        self._client: socket.socket | None = None

    def fileno(self) -> int:
        return (self._client or self._listener).fileno()

    def receive(self) -> bytes:
        if self._client is None:
            self._client = self._listener.accept()[0]
            self._client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._client.settimeout(30)
            return b""
        try:
            data = self._client.recv(4096)
        except OSError:
            data = b""
        if not data:
            self._hang_up()
        return data

    def send(self, data: bytes) -> None:
        try:
            if self._client and data:
                self._client.sendall(data)
        except OSError:
            self._hang_up()

    def _hang_up(self) -> None:
        if self._client:
            self._client.close()
        self._client = None

    def close(self) -> None:
        self._hang_up()
        self._listener.close()


class Board:
    def __init__(self, case: Case, folder: Path) -> None:
        self._case, self._folder = case, folder
        self._wire()
        self.options: dict[str, str] = {}
        (folder / "build.sh").write_text("echo compiling with -O2\n")
        (folder / "app.c").write_text("int main(void) { return 0; }\n")
        self._start()

    def _wire(self) -> None:
        case = self._case
        self._meters = [LineMeter(case)] if case.sensor else []
        if case.does("second_rail_lags"):
            lag = case.rng("lag").choice((1.5, 30.0))
            self._meters = [LineMeter(case, 0.5), LineMeter(case, 0.5, lag)]
        self._firmware = (Shell if case.rig == SHELL else Agent)(case, self._meters)

    def _start(self) -> None:
        self._uart, self._meter_ports = _Port(), [_Port() for _ in self._meters]
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()

    def close(self) -> None:
        self._stop.set()
        self._thread.join()
        for port in (self._uart, *self._meter_ports):
            port.close()

    def tables(self) -> dict[str, Any]:
        """Return the study's [target], its meters and its corners."""
        case = self._case
        target = {
            "kind": "bench",
            "protocol": case.rig,
            "port": f"socket://127.0.0.1:{self._uart.number}",
            **({"longest_run": "0.6 s"} if case.has_short_runs else {}),
            **self._firmware.settings(),
        }
        if case.does("build_script_changed"):
            target |= {"build": "sh build.sh", "flash": "sh -c :"}
            target |= case.rng("inputs").choice(({}, {"inputs": ["app.c"]}))
        if case.does("crash_once", "restart_once", "hang_once"):
            target["timeout"] = "2 s"
        pairs = zip(self._meters, self._meter_ports, strict=True)
        meters = [meter.settings(port.number) for meter, port in pairs]
        tables = {"target": target} | ({"meter": meters[0]} if len(meters) == 1 else {})
        if case.does("second_rail_lags"):
            tables["rails"] = dict(zip(("core", "io"), meters, strict=True))
        if case.does("supply_does_not_follow"):
            reach = {"supply": "sh -c : {supply}"}
            tables["corners"] = {"supply": [f"{case.volts} V"], "reach": reach}
        return tables

    def runs(self, clock: int) -> int:
        return self._firmware.runs[clock]

    def change(self) -> None:
        if self._case.does("second_board"):
            self.close()
            self._wire()
            self.options = {"bench": "second"}
            self._start()
        elif self._case.does("build_script_changed"):
            (self._folder / "build.sh").write_text("echo compiling with -O0\n")
        self._firmware.is_changed = True

    def _serve(self) -> None:
        began, typed = time.monotonic(), ""
        outbox: deque[tuple[float, str]] = deque()
        while not self._stop.is_set():
            ready = select.select([self._uart, *self._meter_ports], [], [], _TICK)[0]
            now = time.monotonic() - began
            if self._uart in ready:
                typed += self._uart.receive().decode("latin-1")
            for meter, port in zip(self._meters, self._meter_ports, strict=True):
                if port in ready:
                    port.receive()
                port.send(meter.until(now))
            while True:
                while outbox and outbox[0][0] <= now:
                    self._uart.send(outbox.popleft()[1].encode("latin-1"))
                # Firmware that is running frames reads no command.
                if outbox or not (found := re.match(r"([^\r\n]*)(\r\n?|\n)", typed)):
                    break
                typed = typed[found.end() :]
                outbox += self._firmware.answer(found[1], now)
