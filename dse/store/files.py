"""Files that are either whole or absent, and that say which format they have."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar

from pydantic import TypeAdapter

from power.errors import InputError

FORMAT = 1
T = TypeVar("T")


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write a file so that a crash or a full disk leaves the old one as it was."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def pack(kind: TypeAdapter[T], value: T) -> dict[str, Any]:
    return {"format": FORMAT, "content": kind.dump_python(value, mode="json")}


def unpack(kind: TypeAdapter[T], data: Any, where: object) -> T:
    """What `pack` made. `data` may also be its JSON text."""
    try:
        packed = json.loads(data) if isinstance(data, str | bytes) else data
        if packed["format"] <= FORMAT:
            return kind.validate_python(packed["content"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{where}: damaged; restore it from a copy, or use another run") from None
    raise InputError(f"{where}: has format {packed['format']}; upgrade mcu-dse to open it")


def save(path: Path, kind: TypeAdapter[T], value: T) -> None:
    with replacing(path) as file:
        file.write(json.dumps(pack(kind, value), separators=(",", ":")).encode())


def load(path: Path, kind: TypeAdapter[T]) -> T:
    return unpack(kind, path.read_bytes(), path)
