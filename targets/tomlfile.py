"""TOML files as editors save them."""

import tomllib
from pathlib import Path
from typing import Any

from power.errors import InputError

MAX_BYTES = 1 << 20


def read_text(path: Path) -> str:
    """Read a small file in UTF-8, as TOML demands. A byte order mark is forgiven."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: larger than the 1 MiB that a study or profile may be")
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}: line {line} is not UTF-8; save the file as UTF-8") from None


def parse_toml(text: str, where: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError(f"{where}: nested too deeply to be read as TOML") from None
    except ValueError as error:
        hint = 'text and quantities go in straight quotes, like "3 ms", and paths use /'
        if "overwrite" in str(error) or "twice" in str(error):
            hint = "that key or table is there twice, so remove one"
        raise InputError(f"{where}: not valid TOML: {error}; {hint}") from None
