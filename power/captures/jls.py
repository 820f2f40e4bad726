"""Joulescope's JLS version 2, through its maker's library in a child process."""

import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

from power.captures.hints import Candidate, Hints
from power.errors import InputError
from power.imports import require
from power.notice import Notice
from power.timeline import evenly
from power.trace import Trace

_MAGIC = b"jlsfmt\r\n \n \x1a  \xb2\x1c"
_UNCLOSED = Notice("trace_cut", "the recording was not closed, so it may have lost its end")
_READER = Path(__file__).with_name("jls_reader.py")


def recognizes(candidate: Candidate) -> bool:
    return candidate.head.startswith(_MAGIC)


def _receive(pipe: IO[bytes]) -> Any:
    try:
        message = pickle.load(pipe)
    except (EOFError, pickle.UnpicklingError):
        raise InputError("the recording is damaged or cut short; save it again") from None
    if isinstance(message, str):
        raise InputError(message)
    return message


def read(path: Path, hints: Hints) -> Iterator[Trace]:
    require("pyjls", "jls", "reading a .jls file")
    with path.open("rb") as file:
        closed = int.from_bytes(file.read(24)[16:], "little") == path.stat().st_size
    with tempfile.TemporaryDirectory() as folder:
        # The library repairs an unclosed recording in place, so it gets a copy.
        source = path if closed else shutil.copyfile(path, Path(folder, "copy.jls"))
        command = [sys.executable, "-P", str(_READER), str(source), hints.marker or ""]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
            assert child.stdout is not None
            try:
                rate = _receive(child.stdout)
                for block in evenly(iter(partial(_receive, child.stdout), None), rate):
                    yield block if closed else block.warned(_UNCLOSED)
            finally:
                child.kill()
