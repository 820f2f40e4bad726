"""The transport between a driver and its meter."""

import contextlib
import pickle
import re
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from pathlib import Path

from power.errors import BenchError

Chunk = tuple[float, bytes]
"""A chunk is some bytes, and when they arrived by `time.perf_counter`."""

PATIENCE = 5.0
"""After so many seconds without an answer, a meter counts as dead."""
_MAX_REPLY_BYTES = 1 << 26


class Link(ABC):
    def __init__(self, port: str) -> None:
        self.port = port
        self._unread: list[Chunk] = []

    @abstractmethod
    def write(self, data: bytes) -> None: ...

    @abstractmethod
    def write_at_end(self, *commands: bytes) -> None:
        """Have these sent, with pauses, when the link closes, even if this program is killed."""

    @abstractmethod
    def receive(self, timeout: float) -> list[Chunk]:
        """Return what has arrived, or the first to arrive within `timeout`, which is short."""

    @abstractmethod
    def close(self) -> None: ...

    def read(self, timeout: float) -> list[Chunk]:
        chunks, self._unread = self._unread, []
        return chunks or self.receive(timeout)

    def drain(self, quiet: float = 0.05) -> bytes:
        """Read everything up to a silence."""
        data, deadline = bytearray(), time.perf_counter() + PATIENCE
        while chunks := self.read(quiet):
            data += b"".join(part for _, part in chunks)
            if chunks[-1][0] > deadline:
                raise BenchError(
                    f"{self.port}: the device does not stop sending; "
                    "check the meter's kind and port, or unplug it and plug it in again"
                )
        return bytes(data)

    def expect(
        self, pattern: bytes, timeout: float = PATIENCE, *, long: bool = False
    ) -> re.Match[bytes] | None:
        """Read up to a match, however it is split, and leave what follows for the next read.

        A `long` reply may take minutes at 9600 baud, so only a silence of `timeout` ends it.
        """
        data, deadline, late = b"", time.perf_counter() + timeout, False
        while not late and len(data) < _MAX_REPLY_BYTES:
            late = time.perf_counter() > deadline
            chunks = self.read(0.1)
            data += b"".join(part for _, part in chunks)
            if chunks and (match := re.search(pattern, data)):
                rest = data[match.end() :]
                self._unread = [(chunks[-1][0], rest)] if rest else []
                return match
            if chunks and long:
                deadline, late = time.perf_counter() + timeout, False
        return None


def _started_apart(command: list[str]) -> "subprocess.Popen[bytes]":
    """Start the reader out of reach of what ends this program, so that it can stop the meter."""
    pipe = subprocess.PIPE
    if sys.platform == "win32":
        # Closing a console ends all that is attached to it, so the reader gets a hidden one.
        flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        with contextlib.suppress(PermissionError):  # this program's job may let no process leave
            free = flags | subprocess.CREATE_BREAKAWAY_FROM_JOB
            return subprocess.Popen(command, stdin=pipe, stdout=pipe, creationflags=free)
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, creationflags=flags)
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True)


class SerialLink(Link):
    """A process of its own reads this port without pause: see `reader.py`."""

    def __init__(self, port: str, baud: int) -> None:
        super().__init__(port)
        script = str(Path(__file__).with_name("reader.py"))
        self._process = _started_apart([sys.executable, "-P", script, port, str(baud)])
        try:
            self._reply("cannot open the port", "`dse devices` lists the ports")
        except BaseException:
            self.close()
            raise

    def _send(self, request: str, argument: object) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError):  # the next read reports a reader that has died
            self._process.stdin.write(pickle.dumps((request, argument)))
            self._process.stdin.flush()

    def _reply(self, problem: str, advice: str) -> list[Chunk]:
        assert self._process.stdout
        try:
            reply: list[Chunk] | str = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            reply = "its reader has ended"
        if isinstance(reply, str):
            raise BenchError(f"{self.port}: {problem} ({reply}); {advice}")
        return reply

    def write(self, data: bytes) -> None:
        self._send("write", data)

    def write_at_end(self, *commands: bytes) -> None:
        self._send("farewell", commands)

    def receive(self, timeout: float) -> list[Chunk]:
        self._send("read", timeout)
        return self._reply("the meter was disconnected", "check its cable")

    def close(self) -> None:
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with contextlib.suppress(OSError):
                pipe.close()
        try:
            self._process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
