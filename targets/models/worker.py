"""The process in which compilers run, so that their output and crashes stay out of ours."""

import contextlib
import json
import os
import queue
import shutil
import sys
import threading
import typing
from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from pydantic import TypeAdapter

from power.digests import digest_of_file
from power.errors import InputError
from targets.models.cache import RESULT

_opened: list[set[str]] = []
_users_files: dict[str, str] = {}


@contextlib.contextmanager
def watching_files() -> Iterator[None]:
    """Notes the files that the user's code reads, so that a change to one is not missed."""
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
    foreign = [Path(folder).resolve() for folder in (*installed, str(Path(__file__).parent))]
    if any(path.is_relative_to(f) and not Path.cwd().is_relative_to(f) for f in foreign):
        return False
    packaged = "site-packages" in path.parts and not path.is_relative_to(Path.cwd())
    return path.is_file() and path.suffix != ".pyc" and not packaged


def _answer(name: str, request: object, folder: Path) -> dict[str, Any]:
    """A `failure` is the model's and is kept; an `error` is the user's, a `fault` the host's."""
    try:
        task = resolve_name(name)
        takes, _, gives = typing.get_type_hints(task).values()
        value = task(TypeAdapter(takes).validate_python(request), folder)
    except InputError as error:
        return {"error": str(error)}
    except (ImportError, MemoryError, OSError) as error:
        return {"fault": f"the compiler cannot run here: {type(error).__name__}: {error}"}
    except (Exception, SystemExit) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        return {"failure": " ".join(f"{type(cause).__name__}: {cause}".split())[:300]}
    return {"value": TypeAdapter(gives).dump_python(value, mode="json")}


def _serve(order: dict[str, Any]) -> dict[str, Any]:
    """Each entry appears in the cache whole, or not at all."""
    folder = Path(f"{order['entry']}.{os.getpid()}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        answer = _answer(order["task"], order["request"], folder)
        if answer.keys() & {"value", "failure"}:
            answer["files"] = _users_files if ".lowering." in order["task"] else {}
            answer["kept"] = {file.name: file.stat().st_size for file in folder.iterdir()}
            (folder / RESULT).write_text(json.dumps(answer), encoding="utf-8")
            if not Path(order["entry"]).exists():  # another run may have got there first
                folder.rename(order["entry"])
    except OSError as error:
        return {"fault": f"{folder.parent}: {error.strerror}; set DSE_CACHE to a writable folder"}
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    return answer


def main() -> None:
    """Answers a line of JSON with another. It ends when its input does, even in mid-task."""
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
