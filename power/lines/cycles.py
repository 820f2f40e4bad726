"""Whether a sketch's records take turns among several channels."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from power.lines.records import Record
from power.trace import Floats

Word = tuple[int, str]

MAX_CHANNELS = 32
_MOST_UNNAMED = 8
"""A word that comes less often than this is a repeated header, unless each record has one."""
_MOST_BY_LEVEL = 4
_PAUSE, _NEW_COUNT = (-2, ""), (-1, "")
"""These stand for what shows a new turn besides a word: a step in the time, or in a counter."""


@dataclass(frozen=True)
class Cycle:
    """So many records in a row are one of each channel."""

    size: int = 1
    anchor: Word | None = None
    """This comes with the first channel. Without one, only their levels tell the channels apart."""
    names: tuple[str, ...] = ("",)

    def turns(self, records: Sequence[Record]) -> list[Sequence[Record]]:
        """Group the records. A turn of another length than the cycle's is given as lost."""
        starts: Sequence[int] = range(0, len(records) + 1, self.size)
        if self.anchor:
            starts = [n for n, record in enumerate(records) if self.anchor in record.words]
        lost = [Record(is_lost=True)] * self.size
        turns: list[Sequence[Record]] = []
        for start, end in itertools.pairwise(starts):
            if end - start == self.size:
                turns.append(records[start:end])
            else:
                turns += [lost] * max(round((end - start) / self.size), 1)
        return turns


def unnamed_cycle(size: int) -> Cycle:
    return Cycle(size, None, tuple(str(n + 1) for n in range(size))) if size > 1 else Cycle()


def mark_steps(records: Sequence[Record], stamps: Floats) -> None:
    """Note where the time steps further than usual, and where a printed counter moves on."""
    counters = [{word for word in record.words if word[1][-1:].isdigit()} for record in records]
    steps = np.diff(stamps)
    known = steps[~np.isnan(steps)]
    pauses = steps > 2.5 * (np.percentile(known, 25) if len(known) else np.inf)
    for n, record in enumerate(records[1:]):
        if pauses[n]:
            record.words.add(_PAUSE)
        if counters[n] != counters[n + 1]:
            record.words.add(_NEW_COUNT)


def marked_cycle(records: Sequence[Record]) -> Cycle | None:
    """Find words, such as `ch=1` or `core`, that come with every nth record."""
    places = defaultdict(list)
    for n, record in enumerate(records):
        for word in record.words:
            places[word].append(n)
    periodic = defaultdict(list)
    for word, where in places.items():
        if len(where) >= 3:
            size, count = Counter(np.diff(where).tolist()).most_common(1)[0]
            if 1 < size <= MAX_CHANNELS and count >= 0.8 * (len(records) // size - 1) and count > 1:
                periodic[size].append(word)
    sizes = [size for size, words in periodic.items() if size <= max(len(words), _MOST_UNNAMED)]
    if not sizes:
        return None
    size = max(sizes)
    words = sorted(word for some in sizes if size % some == 0 for word in periodic[some])
    numbered = Cycle(size, min(periodic[size]), unnamed_cycle(size).names)
    whole = [turn for turn in numbered.turns(records) if not turn[0].is_lost]
    names = [" ".join(w[1] for w in words if w in record.words).strip() for record in whole[0]]
    return (
        Cycle(size, numbered.anchor, tuple(names)) if len(set(names) - {""}) == size else numbered
    )


def is_steady(levels: Floats) -> bool:
    """Tell whether the readings keep to one level above zero, as those of several rails do not."""
    known = levels[~np.isnan(levels)]
    return len(known) > 2 * _MOST_BY_LEVEL and not any(
        abs(known[n::size].mean() - known.mean()) >= 0.05 * abs(known.mean())
        for size in range(2, _MOST_BY_LEVEL + 1)
        for n in range(size)
    )


def size_by_level(levels: Floats, was_steady: bool) -> int:
    """Find n, if readings are clearly more like the nth after them than like the next.

    Frames that last three or four readings look the same, so those sizes are not tried on a
    sketch that `was_steady` before the frames began.
    """
    levels = levels[~np.isnan(levels)]
    for size in range(2, 3 if was_steady else _MOST_BY_LEVEL + 1):
        if len(levels) < 3 * size:
            break
        near, far = abs(np.diff(levels))[: len(levels) - size], abs(levels[size:] - levels[:-size])
        noise = 0.03 * abs(levels).mean()
        wins = np.count_nonzero(near > 3 * far + noise)
        losses = np.count_nonzero(far > 3 * near + noise)
        # A load that merely beats with the readings slips, so that every place sees every level.
        places = np.sort(levels[: len(levels) // size * size].reshape(-1, size), axis=0)
        is_locked = np.ptp(places, axis=1).mean() > 0.6 * near.mean()
        if (is_locked and wins >= 5 + 4 * losses) or wins >= 30 * (1 + losses):
            return size
    return 1
