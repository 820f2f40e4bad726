"""ZIP archives, which several formats are."""

import contextlib
import json
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from power.errors import InputError
from power.quantities import show

MAX_CAPTURE_BYTES = 64 << 30
"""This limits a file, or an archive once unpacked. A day at 100 kS/s is 48 GiB as a .ppk2."""
MAX_MEMBER_BYTES = 64 << 20
"""This limits a part that is read into memory whole."""
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, OSError, ValueError)


def refuse_above(size: int, limit: int, what: str) -> None:
    if size > limit:
        raise InputError(
            f"{what} is {show(size, 'size')}, and the limit is {show(limit, 'size')}; "
            "save a shorter capture"
        )


@contextlib.contextmanager
def open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            refuse_above(size, MAX_CAPTURE_BYTES, "its unpacked size")
            yield archive
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"the archive is damaged or cut short ({error}); save it again") from None


def read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    refuse_above(archive.getinfo(name).file_size, MAX_MEMBER_BYTES, name)
    return archive.read(name)


def read_small(path: Path) -> bytes:
    refuse_above(path.stat().st_size, MAX_MEMBER_BYTES, path.name)
    return path.read_bytes()


def parse_json(data: bytes, name: str) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid JSON ({error}); save it again") from None
