"""The errors that users see: one message that says what, where and what to do."""

import difflib
from collections.abc import Iterable


class Error(Exception):
    """Root of every error that is shown without a traceback."""

    exit_status = 3


class InputError(Error, ValueError):
    """A file, flag or value from the user is wrong."""

    exit_status = 2


class BenchError(Error):
    """A board, meter, tool or disk has a fault that ends the job."""


class MeasurementError(BenchError):
    """One measurement cannot be trusted. The next may be fine."""


def choices_hint(word: str, known: Iterable[str]) -> str:
    """What to write in place of a word that is not known."""
    names = list(known)
    close = difflib.get_close_matches(word.lower(), names, n=1, cutoff=0.7)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(names)}"
