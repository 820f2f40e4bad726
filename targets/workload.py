"""The conditions under which a configuration is tried."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from power.errors import InputError
from power.quantities import parse
from targets.knobs import Batch, Config, Floats, Value, show_value

HOP = "hop"
FFT_CYCLES = 7.0
"""A real float FFT of N points takes about this times N log2 N. See docs/study-file.md."""
_FFT = re.compile(r"(?:(\d{1,4}) ?[x*×] ?)?fft[ (]?(\d{1,7})\)?", re.IGNORECASE)


@dataclass(frozen=True)
class Workload:
    """In SI. Without a period or a sample rate, frames run back to back."""

    period: float | None = None
    other_work: float = 0.0
    """CPU cycles in each frame, outside the model."""
    always_on: float = 0.0
    peak_window: float = 100e-6
    sample_rate: float | None = None
    """With this there is no one period: each configuration's follows from its knob `hop`."""
    work_by_knob: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """Further cycles, by a knob's name and then by its value as it is shown."""
    fft_work: Mapping[str, float] = field(default_factory=dict)
    """So many of the cycles are guessed for FFTs: under no name, or under each `knob.value`."""

    @property
    def knob_names(self) -> set[str]:
        return {*self.work_by_knob, *([HOP] if self.sample_rate else [])}

    def at(self, config: Config) -> "Workload":
        """Return the plain workload of one configuration."""
        if not self.knob_names:
            return self
        batch = Batch.of([config])
        period, cycles = float(self.periods(batch)[0]) or None, float(self.cycles(batch)[0])
        return replace(self, period=period, other_work=cycles, sample_rate=None, work_by_knob={})

    def periods(self, batch: Batch) -> Floats:
        """Return each configuration's period, which is zero for frames that run back to back."""
        if self.sample_rate:
            return np.asarray(batch.lookup(HOP, float) / self.sample_rate)
        return np.full(len(batch), self.period or 0.0)

    def cycles(self, batch: Batch) -> Floats:
        """Return each configuration's other work."""
        further = (batch.lookup(name, partial(self._work, name)) for name in self.work_by_knob)
        return sum(further, np.full(len(batch), self.other_work))

    def with_slower_ffts(self, share: float) -> "Workload":
        """Return the workload in which each FFT takes this share longer."""
        more = {key: share * cycles for key, cycles in self.fft_work.items()}
        by_knob = {
            name: {shown: cycles + more.get(f"{name}.{shown}", 0) for shown, cycles in own.items()}
            for name, own in self.work_by_knob.items()
        }
        return replace(self, other_work=self.other_work + more.get("", 0), work_by_knob=by_knob)

    def _work(self, name: str, value: Value) -> float:
        shown = show_value(name, value)
        if shown not in self.work_by_knob[name]:
            raise InputError(f"workload.other_work.{name}: has nothing for {shown}; add it")
        return self.work_by_knob[name][shown]


def cycles_of(text: object) -> tuple[float, float]:
    """Read work like `2 x FFT 512 + 3000 cycles`. Return all its cycles, and those of its FFTs."""
    stated = of_ffts = 0.0
    for term in re.split(r"(?<![\d.][eE])\+", text) if isinstance(text, str) else [text]:
        if fft := _FFT.fullmatch(str(term).strip()):
            points = int(fft[2])
            of_ffts += int(fft[1] or 1) * FFT_CYCLES * points * math.log2(max(points, 1))
        elif "fft" in str(term).lower():
            raise InputError(f'"{str(term).strip():.60}" is no FFT; write it like "2 x FFT 512"')
        elif term != "" or text == "":
            stated += parse(term, "cycles")
    if stated + of_ffts < 0:
        raise InputError(f"{text} must be zero or more")
    return stated + of_ffts, of_ffts
