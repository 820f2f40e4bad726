"""The `.ppk2` file of Nordic's Power Profiler app (src/globals.ts in pc-nrfconnect-ppk)."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from power.captures.archive import open_archive, parse_json, read_member
from power.captures.hints import Hints, Specimen
from power.errors import InputError
from power.meters.ppk2_decoder import RATE, accuracy_at
from power.trace import BLOCK_SAMPLES, Trace, hold

_RECORD = np.dtype([("microamperes", "<f4"), ("pins", ">u2")])
_LOST = (np.float32(0.2), 0x5555)
"""What the app stores in place of a lost sample: its floor, with every pin low."""
_THINNED = (
    "below 100 kS/s Nordic's app keeps points of a running average, so bursts are smeared, and "
    "one that is shorter than a sample can read high or low; record at 100 kS/s"
)


def recognizes(specimen: Specimen) -> bool:
    return {"metadata.json", "session.raw"} <= specimen.members


def _rate(note: object) -> float:
    inner = note.get("metadata") if isinstance(note, dict) else None
    rate = inner.get("samplesPerSecond") if isinstance(inner, dict) else None
    if not isinstance(rate, int | float) or not 1e-3 <= rate <= 1e9:
        raise InputError("metadata.json has no usable samplesPerSecond; save the capture again")
    return rate


def read(path: Path, hints: Hints) -> Iterator[Trace]:
    pin = re.fullmatch(r"[dD]([0-7])", hints.marker or "D0")
    if pin is None:
        raise InputError(f"a PPK2 has no pin {hints.marker}; choose from D0 to D7")
    with open_archive(path) as archive, archive.open("session.raw") as raw:
        rate = _rate(parse_json(read_member(archive, "metadata.json"), "metadata.json"))
        count, was_high = 0, False
        while len(data := raw.read(BLOCK_SAMPLES * _RECORD.itemsize)) >= _RECORD.itemsize:
            records: Any = np.frombuffer(data, _RECORD, len(data) // _RECORD.itemsize)
            values, pins = records["microamperes"], records["pins"]
            lost = ~np.isfinite(values) | ((values == _LOST[0]) & (pins == _LOST[1]))
            current, marker = np.where(lost, np.nan, values).astype(float) * 1e-6, None
            if hints.marker:
                state = pins >> 2 * int(pin[1]) & 3  # 1 low, 2 high, 3 both, 0 unknown
                marker = hold(state >= 2, (state > 0) & ~lost, was_high)
                was_high = bool(marker[-1])
            block = Trace.at_rate(
                rate, count, current=current, marker=marker, accuracy=accuracy_at(current)
            )
            yield block.warned(*[_THINNED] * (rate < RATE))
            count += len(records)
