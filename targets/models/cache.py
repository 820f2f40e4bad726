"""Runs compilers in a worker process, and keeps their answers by content, options and versions."""

import contextlib
import json
import logging
import os
import queue
import re
import shutil
import tempfile
import time
import weakref
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, Generic, TypeVar

import platformdirs
from filelock import FileLock
from pydantic_core import to_jsonable_python

from power.child import Child
from power.digests import digest, digest_of_file
from power.errors import BenchError, Error, InputError
from power.quantities import parse, show
from targets.models.worker import RESULT, adapter, content_of, main

TIME_LIMIT_S = 1200.0
_PROGRESS_S = 30.0
_SIZE = "2 GiB"
_IN_USE_S = 24 * 3600
"""A run may still need the files of an entry that it asked for this long ago."""
_HERE = Path(__file__).parent
T = TypeVar("T")

log = logging.getLogger(__name__)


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


def cache_folder() -> Path:
    own = platformdirs.user_cache_dir("mcu-dse", appauthor=False)
    return Path(os.environ.get("DSE_CACHE") or own).resolve()


class Cache:
    """The worker starts on the first miss and stays, since importing torch takes seconds."""

    def __init__(self, folder: Path, time_limit: float = TIME_LIMIT_S) -> None:
        self._folder, self._time_limit = folder.absolute(), time_limit
        self._worker: _Compiler | None = None

    def ask(
        self, task: str, request: object, kind: type[T], key: object, doing: str = ""
    ) -> Answer[T]:
        """Return the answer of `module:function` to a request, or raise its CompileError.

        `key` identifies the request by content, and holds the versions of the tools.
        """
        root = cache_folder()
        entry = root / digest(to_jsonable_python([_own_code(), task, key]), 32)
        with contextlib.suppress(OSError), _lock(root):
            os.utime(entry)
        existed = entry.exists()
        stored = self._read(entry) if existed else None
        if stored is None:
            if existed:  # and is stale. One that another run has just made must stay.
                shutil.rmtree(entry, ignore_errors=True)
            if doing:
                log.info("%s", doing)
            stored = self._compute(task, request, entry, doing or "compiling")
        if "failure" in stored:
            raise CompileError(stored["failure"] + _see_log(entry))
        return Answer(adapter(kind).validate_python(stored["value"]), entry, stored["files"])

    def _read(self, entry: Path) -> dict[str, Any] | None:
        try:
            stored: dict[str, Any] = json.loads((entry / RESULT).read_bytes())
            files = stored["files"].items()
            if all(content_of(self._folder / name) == was for name, was in files) and all(
                (entry / name).stat().st_size == size for name, size in stored["kept"].items()
            ):
                return stored
        except (OSError, ValueError, KeyError):
            pass
        return None

    def _compute(self, task: str, request: object, entry: Path, doing: str) -> dict[str, Any]:
        if self._worker is None:
            trim(
                entry.parent,
                parse(os.environ.get("DSE_CACHE_SIZE") or _SIZE, "size", "DSE_CACHE_SIZE"),
            )
        worker, self._worker = self._worker or _Compiler(self._folder), None
        order = {"task": task, "request": request, "entry": str(entry)}
        try:
            reply = worker.do(order, doing, self._time_limit)
        except BaseException:
            worker.stop()
            raise
        if "value" not in reply:
            with contextlib.suppress(OSError):
                entry.with_suffix(".log").write_bytes(worker.output())
        if reply.keys() & {"crash", "late"}:
            worker.stop()
        else:
            self._worker = worker
        if "crash" in reply:
            raise CompileError(reply["crash"] + _see_log(entry))
        if "error" in reply:
            raise InputError(reply["error"] + (_see_log(entry) if reply["logged"] else ""))
        if fault := reply.get("fault") or reply.get("late"):
            raise BenchError(fault + _see_log(entry))
        return reply


def _see_log(entry: Path) -> str:
    file = entry.with_suffix(".log")
    return f" (the log is {file})" if os.path.isfile(file) else ""  # noqa: PTH113 - never raises


def _lock(root: Path) -> FileLock:
    """An entry is not marked as used between being found old and being deleted."""
    return FileLock(root / "trim.lock")


def trim(root: Path, size: float) -> None:
    """Delete the entries that were used longest ago, until the rest fit in `size` bytes."""
    with contextlib.suppress(OSError):
        names = {
            path
            for path in root.iterdir()
            if re.fullmatch(r"[0-9a-f]{32}(\.\d+|\.log)?", path.name)
        }
        found = {}
        for path in names:
            with contextlib.suppress(OSError):  # Another run may be renaming or deleting it.
                files = path.iterdir() if path.is_dir() else [path]
                found[path] = path.stat().st_mtime, sum(file.stat().st_size for file in files)
        excess = sum(held for _, held in found.values()) - size
        for path in sorted(found, key=found.__getitem__):
            if excess <= 0:
                break
            with contextlib.suppress(OSError), _lock(root):
                if time.time() - path.stat().st_mtime > _IN_USE_S:
                    (shutil.rmtree if path.is_dir() else os.remove)(path)
                    excess -= found[path][1]


class _Compiler(Child):
    def __init__(self, folder: Path) -> None:
        self._output, self._start = tempfile.TemporaryFile("a+b"), 0  # noqa: SIM115
        weakref.finalize(self, self._output.close)
        environment = {"OMP_NUM_THREADS": "1", **os.environ, "PYTHONUTF8": "1"}
        super().__init__(main, stderr=self._output, cwd=folder, env=environment)

    def do(self, order: object, doing: str, limit: float) -> dict[str, Any]:
        """Return the worker's reply, or one that tells of its `crash` or that it is `late`."""
        self._start = self._output.seek(0, os.SEEK_END)
        self.send(to_jsonable_python(order))
        started, due, reply = time.monotonic(), _PROGRESS_S, {"step": doing, "hint": ""}
        while "step" in reply:
            try:
                reply = self.receive(max(started + min(due, limit) - time.monotonic(), 0))
            except queue.Empty:
                if due >= limit:
                    hint = f"{reply['hint']}, or " if reply["hint"] else ""
                    late = f"still {reply['step']} after {show(limit, 'time')}"
                    return {"late": f"{late}; {hint}raise model.time_limit"}
                log.info("%.0f s: %s", due, reply["step"])
                due += _PROGRESS_S
            except EOFError:
                crash = f"the compiler crashed while {reply['step']}: {self._last_words()}"
                return {"crash": crash}
        return reply

    def output(self) -> bytes:
        """Return what it has printed since its last order."""
        self._output.seek(self._start)
        return self._output.read()

    def _last_words(self) -> str:
        status = self.stop()
        lines = self.output().decode(errors="replace").strip().splitlines()
        return f"{lines[-1][:300] if lines else ''} (exit status {status})".strip()
