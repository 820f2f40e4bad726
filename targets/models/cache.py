"""Runs compilers in a worker process, and keeps their answers by content, options and versions."""

import hashlib
import json
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import IO, Any, Generic, TypeVar

import platformdirs
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from power.errors import BenchError, InputError

FORMAT = 1
RESULT = "result.json"
_TOOLS = ("ethos-u-vela", "executorch", "torch", "torchao", "eiq-neutron-sdk")
_HERE = Path(__file__).parent
_START = "import sys; sys.path.append(sys.argv[1]); from targets.models.worker import main; main()"
T = TypeVar("T")

log = logging.getLogger(__name__)
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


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
    shaping = [
        _HERE / f"{name}.py" for name in ("program", "request", "vela", "neutron", "kernels")
    ]
    return [digest_file(path) for path in sorted([*shaping, *_HERE.glob("lowering/*.py")])]


def _entry(*key: object) -> Path:
    root = os.environ.get("DSE_CACHE") or platformdirs.user_cache_dir("mcu-dse", appauthor=False)
    text = json.dumps(to_jsonable_python([tool_versions(), _own_code(), *key]), sort_keys=True)
    return Path(root).resolve() / f"v{FORMAT}" / hashlib.sha256(text.encode()).hexdigest()[:32]


class Compiler:
    """Its worker starts on the first miss and stays, since importing torch takes seconds."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()
        self._worker: _Worker | None = None

    def ask(self, task: str, request: object, kind: type[T], key: object, doing: str) -> Answer[T]:
        """The answer of `module:function` to a request, which `key` identifies by content."""
        entry = _entry(task, key)
        existed = entry.exists()
        stored = self._read(entry) if existed else None
        if stored is None:
            if existed:  # and is stale. One that another run has just made must stay.
                shutil.rmtree(entry, ignore_errors=True)
            if doing:
                log.info("%s", doing)
            stored = self._compute(task, request, entry)
        value = _adapter(kind).validate_python(stored["value"]) if "value" in stored else None
        return Answer(value, stored.get("failure", ""), entry, stored.get("files", {}))

    def _read(self, entry: Path) -> dict[str, Any] | None:
        try:
            stored: dict[str, Any] = json.loads((entry / RESULT).read_bytes())
            files = stored["files"].items()
            if all(digest_file(self._folder / name) == was for name, was in files) and all(
                (entry / name).stat().st_size == size for name, size in stored["kept"].items()
            ):
                return stored
        except (OSError, ValueError, KeyError):
            pass
        return None

    def _compute(self, task: str, request: object, entry: Path) -> dict[str, Any]:
        try:
            entry.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            hint = "set DSE_CACHE to a writable folder"
            raise BenchError(f"{entry.parent}: {error.strerror}; {hint}") from None
        worker, self._worker = self._worker or _Worker(self._folder), None
        try:
            reply = worker.do({"task": task, "request": request, "entry": str(entry)})
        except BaseException:
            worker.stop()
            raise
        if reply is None:
            return {"failure": f"the compiler crashed: {worker.last_words()}"}
        self._worker = worker
        if "error" in reply:
            raise InputError(reply["error"])
        if "fault" in reply:
            raise BenchError(reply["fault"])
        return reply


class _Worker:
    def __init__(self, folder: Path) -> None:
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - closed by `stop`
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, str(_HERE.parents[1])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._output,
            cwd=folder,
            env={"OMP_NUM_THREADS": "1", **os.environ, "PYTHONUTF8": "1"},
        )
        self.stop = weakref.finalize(self, _stop, self._process, self._output)

    def do(self, order: object) -> dict[str, Any] | None:
        """None if the worker died."""
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        try:
            self._process.stdin.write(json.dumps(to_jsonable_python(order)).encode() + b"\n")
            self._process.stdin.flush()
            reply: dict[str, Any] = json.loads(self._process.stdout.readline())
        except (OSError, ValueError):
            return None
        return reply

    def last_words(self) -> str:
        self._process.kill()
        status = self._process.wait()
        self._output.seek(0)
        lines = self._output.read().decode(errors="replace").strip().splitlines()
        return f"{lines[-1][:300] if lines else ''} (exit status {status})".strip()


def _stop(process: "subprocess.Popen[bytes]", output: IO[bytes]) -> None:
    process.kill()
    process.communicate()
    output.close()
