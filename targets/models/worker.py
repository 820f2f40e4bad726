"""The process in which compilers run, so that their output and crashes stay out of ours."""

import contextlib
import importlib
import json
import os
import shutil
import sys
import traceback
import typing
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from power.errors import InputError
from targets.models.cache import RESULT, digest_file

_read: set[str] = set()
_watching: list[bool] = []


@contextlib.contextmanager
def watching_files() -> Iterator[None]:
    """Notes the files that the user's code reads, so that a change to one is not missed."""
    modules = set(sys.modules)
    _watching.append(True)
    try:
        yield
    finally:
        _watching.pop()
        for name in sys.modules.keys() - modules:
            _read.add(vars(sys.modules[name]).get("__file__") or "")


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if _watching and event == "open" and isinstance(arguments[0], str | Path):
        if not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            _read.add(str(arguments[0]))


def _users_files() -> dict[str, str]:
    installed = [sys.prefix, sys.base_prefix, "/proc", "/sys", "/dev", "/etc"]
    foreign = [Path(folder).resolve() for folder in installed] + [Path(__file__).resolve().parent]
    files = {}
    for path in sorted(Path(name).resolve() for name in _read):
        near = path.is_relative_to(Path.cwd())
        inside = [f for f in foreign if path.is_relative_to(f) and not Path.cwd().is_relative_to(f)]
        if (
            path.is_file()
            and path.suffix != ".pyc"
            and not inside
            and "site-packages" not in path.parts
        ):
            files[(path.relative_to(Path.cwd()) if near else path).as_posix()] = digest_file(path)
    return files


def _answer(task: Callable[..., Any], request: object, folder: Path) -> dict[str, Any]:
    takes, _, gives = typing.get_type_hints(task).values()
    try:
        value = task(TypeAdapter(takes).validate_python(request), folder)
    except InputError as error:
        return {"error": str(error)}
    except (MemoryError, OSError):
        raise  # of this machine, and not of the model
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        return {"failure": " ".join(f"{type(cause).__name__}: {cause}".split())[:300]}
    return {"value": TypeAdapter(gives).dump_python(value, mode="json")}


def main() -> None:
    """Reads a task and its jobs from standard input. Each answer appears whole, or not at all."""
    order = json.load(sys.stdin)
    sys.dont_write_bytecode = True
    sys.addaudithook(_audit)
    module, _, name = order["task"].partition(":")
    task = getattr(importlib.import_module(module), name)
    for request, entry in order["jobs"]:
        folder = Path(f"{entry}.{os.getpid()}")
        folder.mkdir(parents=True, exist_ok=True)
        answer = _answer(task, request, folder) | {"files": _users_files()}
        (folder / RESULT).write_text(json.dumps(answer), encoding="utf-8")
        try:
            folder.rename(entry)
        except OSError:  # another run got there first
            shutil.rmtree(folder, ignore_errors=True)
        if "error" in answer:
            break
