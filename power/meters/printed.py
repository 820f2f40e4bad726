"""Numbers that an instrument printed, on a line with no checksum."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from power.trace import Floats

NUMBER = r"[-+]?\d+(?:\.\d*)?(?:[eE][-+]?\d{1,3})?"
_NUMBER = re.compile(NUMBER, re.ASCII)


def numbers(texts: Sequence[str]) -> Floats:
    """NaN for one that is damaged: unreadable, or with other decimals than nearly all the rest."""
    values = np.array([float(text) if _NUMBER.fullmatch(text) else np.nan for text in texts])
    tails = [len(text.partition(".")[2]) for text in texts]
    for usual, count in Counter(tails).most_common(1):
        if len(texts) - count <= 1 + len(texts) // 50 < count / 4:
            values[np.array(tails) != usual] = np.nan
    return values
