"""Runs compilers in a worker process, and keeps their answers by content, options and versions."""

import hashlib
import json
import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, Generic, TypeVar

import platformdirs
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from power.errors import BenchError, InputError

FORMAT = 1
RESULT = "result.json"
_TOOLS = ("ethos-u-vela", "executorch", "torch", "torchao", "eiq-neutron-sdk")
_HERE = Path(__file__).parent
T = TypeVar("T")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Answer(Generic[T]):
    """A value, or the reason why the compiler gave none."""

    value: T | None
    failure: str
    folder: Path
    files: dict[str, str]
    """Hashes of the user's files that it depends on."""


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


@cache
def tool_versions() -> dict[str, str]:
    versions = {}
    for name in _TOOLS:
        try:
            versions[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return versions


@cache
def _own_code() -> list[str]:
    shaping = [_HERE / f"{name}.py" for name in ("program", "vela", "neutron", "kernels")]
    return [digest_file(path) for path in sorted([*shaping, *_HERE.glob("lowering/*.py")])]


def _entry(*key: object) -> Path:
    root = os.environ.get("DSE_CACHE") or platformdirs.user_cache_dir("mcu-dse", appauthor=False)
    text = json.dumps([tool_versions(), _own_code(), *key], sort_keys=True)
    return Path(root).resolve() / f"v{FORMAT}" / hashlib.sha256(text.encode()).hexdigest()[:32]


def ask(
    task: str, requests: Sequence[object], kind: type[T], content: object, folder: Path, doing: str
) -> list[Answer[T]]:
    """The answers of `module:function`, run in `folder` on the files that `content` identifies."""
    plain = [to_jsonable_python(request) for request in requests]
    entries = [_entry(task, content, request) for request in plain]
    found = {entry: _read(entry, folder) for entry in entries}
    jobs = dict(zip(entries, plain, strict=True))
    while waiting := [entry for entry, stored in found.items() if stored is None]:
        log.info("%s", doing)
        last_words = _work(task, [(jobs[entry], str(entry)) for entry in waiting], folder)
        for entry in waiting:
            found[entry] = _read(entry, folder)
            if found[entry] is None:
                found[entry] = {"failure": f"the compiler crashed: {last_words}", "files": {}}
                break
    adapter: TypeAdapter[T | None] = TypeAdapter(kind | None)
    return [
        Answer(adapter.validate_python(s.get("value")), s.get("failure", ""), entry, s["files"])
        for entry in entries
        if (s := found[entry])
    ]


def _read(entry: Path, folder: Path) -> dict[str, Any] | None:
    try:
        stored: dict[str, Any] = json.loads((entry / RESULT).read_bytes())
        fresh = all(digest_file(folder / name) == was for name, was in stored["files"].items())
    except (OSError, ValueError):
        stored, fresh = {}, False
    if not fresh or "error" in stored:
        shutil.rmtree(entry, ignore_errors=True)
    if "error" in stored:
        raise InputError(stored["error"])
    return stored if fresh else None


def _work(task: str, jobs: list[tuple[object, str]], folder: Path) -> str:
    """Runs the worker until it ends or crashes, and returns its last line."""
    root = Path(jobs[0][1]).parent
    try:
        root.mkdir(parents=True, exist_ok=True)
        output = (root / "worker.log").open("a+b")
    except OSError as error:
        raise BenchError(f"{root}: {error.strerror}; set DSE_CACHE to a writable folder") from None
    start = (
        "import sys; sys.path.append(sys.argv[1]); from targets.models.worker import main; main()"
    )
    with output:
        output.truncate(0)
        done = subprocess.run(
            [sys.executable, "-P", "-c", start, str(_HERE.parents[1])],
            input=json.dumps({"task": task, "jobs": jobs}).encode(),
            stdout=output,
            stderr=subprocess.STDOUT,
            cwd=folder,
            env={"OMP_NUM_THREADS": "1", **os.environ, "PYTHONUTF8": "1"},
            check=False,
        )
        output.seek(0)
        lines = output.read().decode(errors="replace").strip().splitlines()
    return f"{lines[-1][:300] if lines else ''} (exit status {done.returncode})".strip()
