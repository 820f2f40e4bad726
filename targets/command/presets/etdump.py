"""The profiling events of an ETDump, by ExecuTorch's etdump_schema_flatcc.fbs.

ExecuTorch's own reader would bring torch onto the machine that only drives a board.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from power.errors import MeasurementError

MAX_EVENTS = 1_000_000
_RUNS, _EVENTS, _PROFILE = 1, 3, 0
_NAME, _INSTRUCTION, _START, _END = 0, 2, 6, 7
"""The fields' places in their tables."""


class Event(NamedTuple):
    name: str
    instruction: int
    ticks: int


class _Table(NamedTuple):
    """A FlatBuffers table."""

    data: bytes
    at: int

    def number(self, kind: str, at: int) -> int:
        if at < 0:
            raise struct.error
        return int(struct.unpack_from(f"<{kind}", self.data, at)[0])

    def place(self, field: int) -> int | None:
        index = self.at - self.number("i", self.at)
        slot = 4 + 2 * field
        offset = self.number("H", index + slot) if slot < self.number("H", index) else 0
        return self.at + offset if offset else None

    def scalar(self, field: int, kind: str, default: int) -> int:
        at = self.place(field)
        return default if at is None else self.number(kind, at)

    def child(self, field: int) -> "_Table | None":
        at = self.place(field)
        return None if at is None else _Table(self.data, at + self.number("I", at))

    def text(self, field: int) -> str:
        if (string := self.child(field)) is None:
            return ""
        end = string.at + 4 + min(self.number("I", string.at), 200)
        return self.data[string.at + 4 : end].decode(errors="replace")

    def children(self, field: int) -> Iterator["_Table"]:
        if (vector := self.child(field)) is not None:
            for at in range(vector.at + 4, vector.at + 4 + 4 * self.number("I", vector.at), 4):
                yield _Table(self.data, at + self.number("I", at))


def read_etdump(data: bytes) -> list[list[Event]]:
    """The events of each run. The runtime puts the file's size first, and Python's writer not."""
    start = next((at for at in (4, 0) if data[at + 4 : at + 8] == b"ED00"), None)
    if start is None:
        raise MeasurementError("target.etdump: the file is not an ETDump")
    runs: list[list[Event]] = []
    room = min(MAX_EVENTS, len(data) // 4)
    try:
        root = _Table(data, start + struct.unpack_from("<I", data, start)[0])
        for run in root.children(_RUNS):
            runs.append([])
            for event in run.children(_EVENTS):
                if (room := room - 1) < 0:
                    raise MeasurementError("the ETDump has too many events; run fewer executions")
                if profile := event.child(_PROFILE):
                    ticks = profile.scalar(_END, "Q", 0) - profile.scalar(_START, "Q", 0)
                    place = profile.scalar(_INSTRUCTION, "i", -1)
                    runs[-1].append(Event(profile.text(_NAME), place, max(ticks, 0)))
    except struct.error:
        raise MeasurementError("the ETDump is cut short or damaged") from None
    return runs
