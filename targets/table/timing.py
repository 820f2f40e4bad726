"""Columns that bear on the latency without being it: rates, and stages around the inference."""

import re

from power.headers import Header

_PER = re.compile(r"(?:/ ?|\bper )(ms|min|minute|h|hr|hour|day)\b", re.IGNORECASE)
_SECONDS = {"ms": 1e-3, "min": 60, "minute": 60, "h": 3600, "hr": 3600, "hour": 3600, "day": 86400}
_STAGE = re.compile(r"(pre|post)(proc|process|processing)?|nms|mfcc|features?")
_OF_A_STAGE = re.compile(
    r"proc|process|processing|extraction|time|latency|duration|t|speed|cycles|and|cpu|dsp|image"
    r"|audio|input|output|mean|avg|average|median|max|worst|total|per|frame"
)


def seconds_of(text: str) -> float | None:
    """Return the time in which a rate such as `inferences/min` counts, if that is no second."""
    found = _PER.search(text.replace("_", " "))
    return _SECONDS[found[1].lower()] if found else None


def is_stage(header: Header) -> bool:
    """Tell whether a header names only work before or after the inference."""
    words = [word for word in header.words if not _OF_A_STAGE.fullmatch(word)]
    return bool(words) and all(map(_STAGE.fullmatch, words))
