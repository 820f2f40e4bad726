"""The sample streams of ST's PowerShield and STLINK-V3PWR (ST's manual UM2269).

Nothing marks a binary sample's start, and nothing counts samples but a time stamp after every
thousand. So a stretch between two stamps is taken whole, or counted as lost whole.
"""

import re
from abc import ABC, abstractmethod

import numpy as np

from power.errors import MeasurementError, OverRangeError
from power.trace import Floats

STRETCH = 1000
_MOST_LOST = 10_000_000
_MAX_PENDING_BYTES = 1 << 16
# No sample starts with a nibble of 15, so none of this can occur among samples.
_FRAME = rb"\xf0(?:[\xf1\xf2][^\xff]{0,300}|\xf3.{5}|[\xf7\xf8]..|\xf9.|%s)\xff\xff"
_POWERSHIELD_FRAME = re.compile(_FRAME % rb"[\xf4-\xf6]", re.DOTALL)
_V3PWR_FRAME = re.compile(_FRAME % rb"[\xf4\xf6\xfa\xfb]|\xf5....", re.DOTALL)
_STAMP = re.compile(rb"Time[Ss]tamp:.(\d{1,9})s (\d{1,3})ms")
_SAMPLE = re.compile(rb"(\d{4})([-+]\d\d)")
_EVENT = re.compile(rb"event (\d{1,9}) ")


class StDecoder(ABC):
    """Feed it a stream in pieces of any size. It gives amperes, with NaN for lost samples."""

    def __init__(self, rate: float, ceiling: float, *, stamped: bool = True) -> None:
        self._rate, self._ceiling, self._stamped = rate, ceiling, stamped
        self._pending = b""
        self._stretch: list[Floats] = []
        self._done: list[Floats] = []
        self._damaged = False
        self._stamp: int | None = None
        self._count = 0
        self.ended = False
        self.events: list[int] = []
        """The marker pin fell before the samples with these numbers."""

    @abstractmethod
    def _parse(self, final: bool) -> None:
        """Consume `_pending`, as far as it is complete."""

    def _unwrapped(self, step: int) -> int:
        return step % 2**31

    def _close_stretch(self, stamp: int | None) -> None:
        """`stamp` is in milliseconds, and None at the stream's end."""
        values = np.concatenate([np.empty(0), *self._stretch])
        wanted = len(values)
        if stamp is not None and self._stamp is not None:
            elapsed = self._unwrapped(stamp - self._stamp) / 1000
            wanted = max(round(elapsed * self._rate / STRETCH), 1) * STRETCH
        sound = not self._damaged and len(values) == wanted and not (values > self._ceiling).any()
        if not sound and (wanted > _MOST_LOST or not self._stamped):
            raise MeasurementError("the stream was damaged, or the current went over range")
        if len(values) > 1.2 * wanted:
            raise MeasurementError("it sends more samples than its rate allows; reset the meter")
        self._done.append(values if sound else np.full(max(wanted, 1), np.nan))
        self._count += len(self._done[-1])
        self._stretch, self._damaged, self._stamp = [], False, stamp

    def feed(self, data: bytes, *, final: bool = False) -> Floats:
        if not self.ended:
            self._pending += data
            self._parse(final)
            if final or self.ended or not self._stamped:
                self._close_stretch(None)
        done, self._done = self._done, []
        return np.concatenate([np.empty(0), *done])


def _fault(text: bytes) -> MeasurementError:
    return MeasurementError(f'it reports "{text.decode(errors="replace").strip()[:100]}"')


class BinaryDecoder(StDecoder):
    _begun = False

    def _samples(self, data: bytes) -> None:
        words = np.frombuffer(data, ">u2", len(data) // 2)
        self._damaged |= bool(len(data) % 2 or (words >= 0xF000).any())
        self._stretch.append((words & 0xFFF) / 16.0 ** (words >> 12))

    def _frame(self, kind: int, content: bytes) -> None:
        if kind == 0xF1:
            raise _fault(content)
        if kind == 0xF6 or (kind == 0xF5 and not content):
            raise OverRangeError("it cut the board's power, as it does over range")
        if kind == 0xF3 and self._stamped:
            self._close_stretch(int.from_bytes(content[:4], "big"))
        self.ended = kind == 0xF4

    def _parse(self, final: bool) -> None:
        if not self._begun:  # the end of the reply to `start`; as a sample it would be 3338 A
            self._pending = self._pending.removeprefix(b"\r\n")
            self._begun = len(self._pending) >= 2
        data, position = self._pending, 0
        for frame in (_POWERSHIELD_FRAME if self._stamped else _V3PWR_FRAME).finditer(data):
            self._samples(data[position : frame.start()])
            self._frame(frame[0][1], frame[0][2:-2])
            position = frame.end()
            if self.ended:
                return
        if final or len(data) - position > _MAX_PENDING_BYTES:
            end = len(data) if final else position + (len(data) - position - 400) // 2 * 2
            self._samples(data[position:end])
            position = end
        self._pending = data[position:]


class TextDecoder(StDecoder):
    _event: int | None = None

    def _unwrapped(self, step: int) -> int:
        """Its seconds have three digits, and only the milliseconds are sure to run on after 999."""
        return step if step >= 0 else step % 1000

    def _note(self, line: bytes) -> None:
        if stamp := _STAMP.match(line):
            self._close_stretch(int(stamp[1]) * 1000 + int(stamp[2]))
        elif event := _EVENT.match(line):
            if self._event is not None and (int(event[1]) - self._event) % 100 != 1:
                raise MeasurementError("an event of its marker pin was lost")
            self._event = int(event[1])
            self.events.append(self._count + sum(map(len, self._stretch)))
        elif line.lower().startswith((b"err", b"pwr off")):
            raise _fault(line)
        elif line in (b"end", b"summary beg"):  # whose minimum and maximum look like samples
            self.ended = True
        else:
            self._damaged |= not line[:1].isalpha()

    def _parse(self, final: bool) -> None:
        *lines, self._pending = self._pending.split(b"\n")
        self._pending = self._pending[:_MAX_PENDING_BYTES]
        values: list[float] = []
        for line in (line.strip(b"\0\r ") for line in lines):
            if sample := _SAMPLE.fullmatch(line):
                values.append(float(sample[1] + b"e" + sample[2]))
            elif line:
                self._stretch.append(np.array(values))
                values = []
                self._note(line)
                if self.ended:
                    return
        self._stretch.append(np.array(values))
