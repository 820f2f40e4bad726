"""Runs compilers in a worker process, and keeps their answers by content, options and versions."""

import contextlib
import json
import logging
import os
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from pkgutil import resolve_name
from typing import IO, Any, Generic, TypeVar, get_type_hints

import platformdirs
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from power.digests import digest, digest_of_file
from power.errors import BenchError, Error, InputError

_RESULT = "result.json"
_HERE = Path(__file__).parent
_START = "import sys; sys.path.append(sys.argv[1]); from targets.models.cache import main; main()"
T = TypeVar("T")

log = logging.getLogger(__name__)
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)
_opened: list[set[str]] = []
_users_files: dict[str, str] = {}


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
        self._worker: _Compiler | None = None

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
            stored: dict[str, Any] = json.loads((entry / _RESULT).read_bytes())
            files = stored["files"].items()
            if all(digest_of_file(self._folder / name) == was for name, was in files) and all(
                (entry / name).stat().st_size == size for name, size in stored["kept"].items()
            ):
                return stored
        except (OSError, ValueError, KeyError):
            pass
        return None

    def _compute(self, task: str, request: object, entry: Path) -> dict[str, Any]:
        worker, self._worker = self._worker or _Compiler(self._folder), None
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


class _Compiler:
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
        """Return the worker's reply, or None if it died."""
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


@contextlib.contextmanager
def watching_files() -> Iterator[None]:
    """Note the files that the user's code reads, so that a change to one is not missed."""
    modules = set(sys.modules)
    _opened.append(set())
    try:
        yield
    finally:
        names = _opened.pop()
        for name in sys.modules.keys() - modules:
            names.add(getattr(sys.modules[name], "__dict__", {}).get("__file__") or "")
        here = Path.cwd()
        for path in filter(_is_users, sorted(Path(name).resolve() for name in names)):
            name = (path.relative_to(here) if path.is_relative_to(here) else path).as_posix()
            _users_files.setdefault(name, digest_of_file(path))


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    opens = _opened and event == "open" and isinstance(arguments[0], str | Path)
    if opens and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
        _opened[-1].add(str(arguments[0]))


def _is_users(path: Path) -> bool:
    installed = [sys.prefix, sys.base_prefix, "/proc", "/sys", "/dev", "/etc"]
    foreign = [Path(folder).resolve() for folder in (*installed, str(_HERE))]
    if any(path.is_relative_to(f) and not Path.cwd().is_relative_to(f) for f in foreign):
        return False
    packaged = "site-packages" in path.parts and not path.is_relative_to(Path.cwd())
    return path.is_file() and path.suffix != ".pyc" and not packaged


def _answer(name: str, request: object, folder: Path) -> dict[str, Any]:
    """A `failure` is the model's and is kept; an `error` is the user's, a `fault` the host's."""
    try:
        task = resolve_name(name)
        takes, _, gives = get_type_hints(task).values()
        value = task(_adapter(takes).validate_python(request), folder)
    except InputError as error:
        return {"error": str(error)}
    except (ImportError, MemoryError, OSError) as error:
        return {"fault": f"the compiler cannot run here: {type(error).__name__}: {error}"}
    except (Exception, SystemExit) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        return {"failure": " ".join(f"{type(cause).__name__}: {cause}".split())[:300]}
    return {"value": _adapter(gives).dump_python(value, mode="json")}


def _serve(order: dict[str, Any]) -> dict[str, Any]:
    """Each entry appears in the cache whole, or not at all."""
    folder = Path(f"{order['entry']}.{os.getpid()}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        answer = _answer(order["task"], order["request"], folder)
        if answer.keys() & {"value", "failure"}:
            answer["files"] = _users_files if ".lowering." in order["task"] else {}
            answer["kept"] = {file.name: file.stat().st_size for file in folder.iterdir()}
            (folder / _RESULT).write_text(json.dumps(answer), encoding="utf-8")
            if not Path(order["entry"]).exists():  # another run may have got there first
                folder.rename(order["entry"])
    except OSError as error:
        return {"fault": f"{folder.parent}: {error.strerror}; set DSE_CACHE to a writable folder"}
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    return answer


def main() -> None:
    """Answer a line of JSON with another. It ends when its input does, even in mid-task."""
    # The pipes move to descriptors of their own, out of reach of what the user's code prints.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    orders: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        for line in requests:
            orders.put(line)
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    sys.dont_write_bytecode = True
    del sys.argv[1:]
    sys.addaudithook(_audit)
    while True:
        print(json.dumps(_serve(json.loads(orders.get()))), file=replies, flush=True)
