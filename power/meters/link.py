"""A meter's serial port, read without pause by a process of its own."""

import contextlib
import pickle
import re
import subprocess
import sys
import time
from pathlib import Path

from power.errors import BenchError

Chunk = tuple[float, bytes]
"""Bytes, and when they arrived by `time.perf_counter`."""

PATIENCE = 5.0
"""Seconds without an answer after which a meter counts as dead."""
_MAX_REPLY_BYTES = 1 << 26


class Link:
    def __init__(self, port: str, baud: int) -> None:
        self.port = port
        self._unread: list[Chunk] = []
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("reader.py")), port, str(baud)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # a signal to our group must leave it time to stop the meter
        )
        try:
            self._receive("cannot open the port", "`dse devices` lists the ports")
        except BaseException:
            self.close()
            raise

    def _send(self, request: str, argument: object) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError):  # the next read reports a reader that has died
            self._process.stdin.write(pickle.dumps((request, argument)))
            self._process.stdin.flush()

    def _receive(self, problem: str, advice: str) -> list[Chunk]:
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
        """Have these sent, with pauses, when the link closes, even if this program is killed."""
        self._send("farewell", commands)

    def read(self, timeout: float) -> list[Chunk]:
        """What has arrived, or the first to arrive within `timeout`, which should be short."""
        if self._unread:
            chunks, self._unread = self._unread, []
            return chunks
        self._send("read", timeout)
        return self._receive("the meter was disconnected", "check its cable")

    def drain(self, quiet: float = 0.05) -> bytes:
        """Everything up to a silence."""
        data, deadline = bytearray(), time.perf_counter() + PATIENCE
        while chunks := self.read(quiet):
            data += b"".join(part for _, part in chunks)
            if chunks[-1][0] > deadline:
                raise BenchError(
                    f"{self.port}: the device does not stop sending; "
                    "check the meter's kind and port, or unplug it and plug it in again"
                )
        return bytes(data)

    def expect(self, pattern: bytes, timeout: float = PATIENCE) -> re.Match[bytes] | None:
        """Read up to a match, however it is split. What follows is left for the next read."""
        data, deadline = b"", time.perf_counter() + timeout
        while len(data) < _MAX_REPLY_BYTES:
            late = time.perf_counter() > deadline
            chunks = self.read(0.1)
            data += b"".join(part for _, part in chunks)
            if chunks and (match := re.search(pattern, data)):
                rest = data[match.end() :]
                self._unread = [(chunks[-1][0], rest)] if rest else []
                return match
            if late:
                break
        return None

    def close(self) -> None:
        for pipe in (self._process.stdin, self._process.stdout):
            assert pipe
            with contextlib.suppress(OSError):
                pipe.close()
        try:
            self._process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
