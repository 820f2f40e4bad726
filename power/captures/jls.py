"""Joulescope's JLS version 2, through its maker's library."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from power.captures.hints import Hints, Specimen
from power.errors import InputError, choices_hint
from power.imports import require
from power.timeline import Readings, evenly
from power.trace import BLOCK_SAMPLES, Floats, Trace

_MAGIC = b"jlsfmt\r\n \n \x1a  \xb2\x1c"


def recognizes(specimen: Specimen) -> bool:
    return specimen.head.startswith(_MAGIC)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    require("pyjls", "jls", "reading a .jls file")
    import pyjls

    with path.open("rb") as file:
        closed = int.from_bytes(file.read(24)[16:], "little") == path.stat().st_size
    with tempfile.TemporaryDirectory() as folder:
        # The library repairs an unclosed recording in place, so it gets a copy.
        source = path if closed else shutil.copyfile(path, Path(folder, "copy.jls"))
        try:
            with pyjls.Reader(str(source)) as reader:
                yield reader
        except RuntimeError as error:
            raise InputError(f"the recording is damaged ({error}); save it again") from None


def _at(reader: Any, signal: Any, times: Floats) -> Floats:
    """Read a signal at the times of another, which may have another rate and start."""
    places = np.floor(times * signal.sample_rate - signal.sample_id_offset).astype(np.int64)
    places = places.clip(0, signal.length - 1)
    first = int(places[0]) // 8 * 8
    values = reader.fsr(signal.signal_id, first, int(places[-1]) + 1 - first)
    if signal.data_type >> 8 & 0xFF == 1:  # its size in bits
        values = np.unpackbits(values, bitorder="little")
    found = np.asarray(values[places - first], float)
    return np.where(np.isfinite(found), found, np.nan)


def _readings(reader: Any, main: Any, signals: dict[str, Any]) -> Iterator[Readings]:
    for first in range(0, main.length, BLOCK_SAMPLES):
        numbers = np.arange(first, min(first + BLOCK_SAMPLES, main.length))
        times = (numbers + main.sample_id_offset + 0.5) / main.sample_rate
        yield {role: _at(reader, signal, times) for role, signal in signals.items()}


def read(path: Path, hints: Hints) -> Iterator[Trace]:
    with _opened(path) as reader:
        held = [s for s in reader.signals.values() if s.length and s.sample_rate]
        signals = {signal.name: signal for signal in held}
        main = signals.get("current") or signals.get("power")
        if main is None:
            raise InputError("it has no signal named current or power; record one of them")
        if sum(signal.name == main.name for signal in held) > 1:
            raise InputError("it has several instruments; export the one that feeds the board")
        if hints.marker and hints.marker not in signals:
            raise InputError(f"--marker: no such signal; {choices_hint(hints.marker, signals)}")
        names = {role: role for role in ("current", "power", "voltage")} | {"marker": hints.marker}
        used = {role: signals[name] for role, name in names.items() if name in signals}
        yield from evenly(_readings(reader, main, used), main.sample_rate)
