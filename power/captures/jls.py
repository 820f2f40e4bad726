"""Joulescope's JLS version 2, through its maker's library in a child process."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from power.captures import jls_reader
from power.captures.hints import Candidate, Hints
from power.child import Child
from power.errors import InputError
from power.imports import require
from power.notice import Notice
from power.timeline import evenly
from power.trace import Trace

_MAGIC = b"jlsfmt\r\n \n \x1a  \xb2\x1c"
_UNCLOSED = Notice("trace_cut", "the recording was not closed, so it may have lost its end")


def recognizes(candidate: Candidate) -> bool:
    return candidate.head.startswith(_MAGIC)


def _receive(child: Child) -> Any:
    child.send("next")
    try:
        message = child.receive()
    except EOFError:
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
        with Child(jls_reader.main, stderr=subprocess.DEVNULL) as child:
            child.send((str(source), hints.marker or ""))
            rate = _receive(child)
            for block in evenly(iter(partial(_receive, child), None), rate):
                yield block if closed else block.warned(_UNCLOSED)
