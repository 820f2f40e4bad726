"""The profiling events of an ETDump, by ExecuTorch's etdump_schema_flatcc.fbs.

ExecuTorch's own reader would bring torch onto the machine that only drives a board.
"""

from typing import NamedTuple

from power.errors import MeasurementError
from targets.models.formats.flatbuffer import Buffer, DamagedError, FlatTable

MAX_EVENTS = 1_000_000
_READS_PER_EVENT = 40
_RUNS, _EVENTS, _PROFILE = 1, 3, 0
_NAME, _INSTRUCTION, _START, _END = 0, 2, 6, 7
"""The fields' places in their tables."""


class Event(NamedTuple):
    name: str
    instruction: int
    ticks: int


def read_etdump(data: bytes) -> list[list[Event]]:
    """List each run's events. The runtime puts the file's size first; Python's writer does not."""
    start = next((at for at in (4, 0) if data[at + 4 : at + 8] == b"ED00"), None)
    if start is None:
        raise MeasurementError("target.etdump: the file is not an ETDump")
    runs: list[list[Event]] = []
    room = min(MAX_EVENTS, len(data) // 4)
    try:
        for run in Buffer(memoryview(data), _READS_PER_EVENT * room).table(start).tables(_RUNS):
            if (room := room - run.length(_EVENTS)) < 0:
                raise MeasurementError("the ETDump has too many events; run fewer executions")
            profiles = (event.table(_PROFILE) for event in run.tables(_EVENTS))
            runs.append([_event(profile) for profile in profiles if profile])
    except DamagedError:
        raise MeasurementError("the ETDump is cut short or damaged") from None
    return runs


def _event(profile: FlatTable) -> Event:
    ticks = profile.number(_END, "Q") - profile.number(_START, "Q")
    return Event(profile.text(_NAME), profile.number(_INSTRUCTION, "i", -1), max(ticks, 0))
