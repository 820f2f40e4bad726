"""Short hashes of data and files. Stored runs hold them, so their values must never change."""

import hashlib
import json
from pathlib import Path


def digest_of_bytes(data: bytes, length: int = 12) -> str:
    return hashlib.sha256(data).hexdigest()[:length]


def digest(data: object, length: int = 12) -> str:
    """Hash anything that JSON can hold, whatever the order of its keys."""
    return digest_of_bytes(json.dumps(data, sort_keys=True).encode(), length)


def digest_of_file(path: Path, length: int = 64) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:length]
