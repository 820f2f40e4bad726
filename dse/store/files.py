"""Files that are either whole or absent, and that say which format they have."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from dse.store.migration import upgraded
from dse.store.schema import FORMAT, Stored
from power.errors import InputError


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


def copy(source: Path, path: Path) -> None:
    with source.open("rb") as original, replacing(path) as file:
        shutil.copyfileobj(original, file)


def damaged(where: object) -> InputError:
    return InputError(f"{where}: damaged; restore it from a copy, or use another run")


def pack(stored: Stored) -> dict[str, Any]:
    return {"format": FORMAT, "content": stored.model_dump(mode="json")}


def unpack(schema: type[Stored], data: Any, where: object) -> Any:
    """Load what `pack` made in this format or an earlier one. `data` may also be its JSON text."""
    try:
        packed = json.loads(data) if isinstance(data, str | bytes) else data
        if packed["format"] <= FORMAT:
            return schema.of(upgraded(schema, packed["content"], packed["format"])).load()
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise damaged(where) from None
    raise InputError(f"{where}: has format {packed['format']}; upgrade mcu-dse to open it")


def save(path: Path, stored: Stored) -> None:
    with replacing(path) as file:
        file.write(json.dumps(pack(stored), separators=(",", ":")).encode())


def load(path: Path, schema: type[Stored]) -> Any:
    return unpack(schema, path.read_bytes(), path)
