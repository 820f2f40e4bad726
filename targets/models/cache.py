"""Runs compilers in a worker process, and keeps their answers by content, options and versions."""

import contextlib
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

from power.digests import digest, digest_of_file
from power.errors import BenchError, Error, InputError

RESULT = "result.json"
_HERE = Path(__file__).parent
_START = "import sys; sys.path.append(sys.argv[1]); from targets.models.worker import main; main()"
T = TypeVar("T")

log = logging.getLogger(__name__)
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class CompileError(Error):
    """A model cannot be built with these settings."""

    code = "build_failed"


@dataclass(frozen=True)
class Answer(Generic[T]):
    value: T
    folder: Path
    files: dict[str, str]
    """The hashes of the user's files that the value depends on."""


@cache
def tool_versions(*packages: str) -> dict[str, str]:
    versions = {}
    for name in packages:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


@cache
def _own_code() -> list[str]:
    return [digest_of_file(path) for path in sorted(_HERE.rglob("*.py"))]


class Cache:
    """The worker starts on the first miss and stays, since importing torch takes seconds."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()
        self._worker: _Worker | None = None

    def ask(
        self, task: str, request: object, kind: type[T], key: object, doing: str = ""
    ) -> Answer[T]:
        """Return the answer of `module:function` to a request, or raise its CompileError.

        `key` identifies the request by content, and holds the versions of the tools.
        """
        own = platformdirs.user_cache_dir("mcu-dse", appauthor=False)
        root = Path(os.environ.get("DSE_CACHE") or own).resolve()
        entry = root / digest(to_jsonable_python([_own_code(), task, key]), 32)
        existed = entry.exists()
        stored = self._read(entry) if existed else None
        if stored is None:
            if existed:  # and is stale. One that another run has just made must stay.
                shutil.rmtree(entry, ignore_errors=True)
            if doing:
                log.info("%s", doing)
            stored = self._compute(task, request, entry)
        if "failure" in stored:
            raise CompileError(stored["failure"])
        return Answer(_adapter(kind).validate_python(stored["value"]), entry, stored["files"])

    def _read(self, entry: Path) -> dict[str, Any] | None:
        try:
            stored: dict[str, Any] = json.loads((entry / RESULT).read_bytes())
            files = stored["files"].items()
            if all(digest_of_file(self._folder / name) == was for name, was in files) and all(
                (entry / name).stat().st_size == size for name, size in stored["kept"].items()
            ):
                return stored
        except (OSError, ValueError, KeyError):
            pass
        return None

    def _compute(self, task: str, request: object, entry: Path) -> dict[str, Any]:
        worker, self._worker = self._worker or _Worker(self._folder), None
        try:
            reply = worker.do({"task": task, "request": request, "entry": str(entry)})
        except BaseException:
            worker.stop()
            raise
        if reply is None:
            raise CompileError(f"the compiler crashed: {worker.last_words()}")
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
