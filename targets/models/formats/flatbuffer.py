"""Reads FlatBuffers tables by field number, checking every offset against the file."""

import contextlib
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from power.errors import InputError

MAX_BYTES = 2 << 30
"""What FlatBuffers' offsets can reach."""


class DamagedError(ValueError):
    """The bytes do not follow their format."""


class Buffer:
    """Tables may share their contents, so reads are counted: a small file can unfold endlessly."""

    def __init__(self, data: memoryview, max_reads: int = 5_000_000) -> None:
        self.data = data
        self._reads_left = max_reads

    def read(self, code: str, at: int, count: int = 1) -> tuple[Any, ...]:
        self._reads_left -= count
        part = part_of(self.data, at, count * struct.calcsize(code))
        if self._reads_left < 0:
            raise DamagedError("it has too many parts")
        return struct.unpack(f"<{count}{code}", part)

    def table(self, pointer: int = 0) -> "FlatTable":
        """Return the table that an offset points to, by default the root."""
        return FlatTable(self, pointer + self.read("I", pointer)[0])


class FlatTable:
    def __init__(self, buffer: Buffer, at: int) -> None:
        self._buffer, self._at = buffer, at
        self._fields = at - buffer.read("i", at)[0]
        self._count = buffer.read("H", self._fields)[0] // 2 - 2

    def number(self, field: int, code: str, default: int = 0) -> int:
        """Read a scalar, whose `code` is as in `struct`."""
        at = self._place(field)
        return int(self._buffer.read(code, at)[0]) if at else default

    def real(self, field: int) -> float:
        at = self._place(field)
        return float(self._buffer.read("d", at)[0]) if at else 0.0

    def numbers(self, field: int, code: str) -> tuple[int, ...]:
        return self._buffer.read(code, *self._vector(field))

    def length(self, field: int) -> int:
        return self._vector(field)[1]

    def blob(self, field: int) -> memoryview:
        at, count = self._vector(field)
        return part_of(self._buffer.data, at, count)

    def text(self, field: int) -> str:
        text = bytes(self.blob(field)[:1000]).decode(errors="replace")
        return text if text.isprintable() else ascii(text)

    def table(self, field: int) -> "FlatTable | None":
        at = self._place(field)
        return self._buffer.table(at) if at else None

    def tables(self, field: int) -> list["FlatTable"]:
        at, count = self._vector(field)
        self._buffer.read("I", at, count)
        return [self._buffer.table(at + 4 * index) for index in range(count)]

    def table_at(self, field: int, index: int) -> "FlatTable":
        at, count = self._vector(field)
        return self._buffer.table(at + 4 * range(count)[index])

    def _place(self, field: int) -> int:
        if field >= self._count:
            return 0
        offset: int = self._buffer.read("H", self._fields + 4 + 2 * field)[0]
        return self._at + offset if offset else 0

    def _vector(self, field: int) -> tuple[int, int]:
        if not (at := self._place(field)):
            return 0, 0
        start = at + self._buffer.read("I", at)[0]
        return start + 4, self._buffer.read("I", start)[0]


def part_of(data: memoryview, at: int, size: int) -> memoryview:
    if at < 0 or at + size > len(data):
        raise DamagedError("it points past its own end")
    return data[at : at + size]


def checked_shape(sizes: tuple[int, ...]) -> tuple[int, ...]:
    """An axis of unknown size counts as one."""
    if len(sizes) > 16:
        raise DamagedError("a tensor has too many axes")
    return tuple(1 if size < 0 else size for size in sizes)


@contextlib.contextmanager
def opened(path: Path, identifier: bytes, kind: str) -> Iterator[Buffer]:
    """Open a file of one format. Any fault while it is read becomes one message."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: larger than the 2 GiB that a model may be")
    data = path.read_bytes()
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{path}: is a Git LFS pointer, and not the model; run git lfs pull")
    if data[4:8] != identifier:
        raise InputError(f"{path}: is not {kind}; check what made it")
    try:
        yield Buffer(memoryview(data))
    except (DamagedError, IndexError, struct.error) as error:
        why = error if isinstance(error, DamagedError) else "it names a part that it lacks"
        raise InputError(f"{path}: is damaged or cut short: {why}; copy it again") from None
