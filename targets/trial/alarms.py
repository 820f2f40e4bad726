"""Bad news in what a board or a program printed, which no pattern of the study asks for."""

import re
from collections.abc import Iterable, Sequence

from power.notice import Notice
from power.text import clipped
from targets.trial.pattern import DAMAGE, MAX_LINE, Pattern

_NONE_BEFORE = r"(?<!\b0 )(?<!\bno )(?<!\bwithout )"
_NONE_AFTER = r"(?!\w*(?: count| frames)?\W{0,3}(?:0|none|no|false)\b(?!\.\d)|\w* handler)"
_ALARMS = {
    "crash": (
        r"segmentation fault|core dumped|bus error|illegal instruction|hard ?fault|"
        r"(?:bus|usage|mpu|memmanage) ?fault|zephyr fatal error|guru meditation|kernel panic|"
        r"stack overflow|watchdog (?:reset|timeout)|brown-?out detect|booting zephyr"
    ),
    "late_start": (
        r"overr[au]n|deadline (?:miss|exceeded)|missed (?:the |its |a )?deadline|late frame|"
        r"frame (?:\S{1,9} )?(?:was |is )?(?:late|dropped|skipped)\b|(?:dropped|skipped) frame"
    ),
    "wrong_output": r"wrong output|(?:output|result|crc|checksum) mismatch",
}
_REGEXES = {
    code: re.compile(rf"{_NONE_BEFORE}\b(?:{words}){_NONE_AFTER}", re.IGNORECASE)
    for code, words in _ALARMS.items()
}
_ADVICE = "if such a line means nothing, list it in target.ignore"


def is_banner(line: str) -> bool:
    """Tell whether a line is one that a board prints whenever it starts."""
    return bool(re.search(r"booting|reset (?:cause|reason)", line, re.IGNORECASE))


def heeded(lines: Iterable[str], ignored: Sequence[str]) -> list[str]:
    """Leave out the lines that the study says to ignore."""
    patterns = [Pattern(text) for text in ignored]
    return [line for line in lines if not any(pattern.read(line, {}) for pattern in patterns)]


def alarms(lines: Sequence[str]) -> list[Notice]:
    """Return a notice for the first line of each kind that tells of trouble."""
    found = []
    for code, regex in _REGEXES.items():
        if line := next(filter(regex.search, lines), None):
            found.append(Notice(code, f'it printed "{clipped(line, 80)}"; {_ADVICE}'))
    return found


def unread_lines(lines: Iterable[str], patterns: Sequence[Pattern]) -> list[str]:
    """Return the lines that seem to carry a figure which no pattern read."""
    found = []
    for line in lines:
        rest = line
        for pattern in patterns:
            rest = pattern.remainder(rest)
        was_cut = len(line) > MAX_LINE // 2 and line.endswith(DAMAGE) and rest != line
        if was_cut or any(pattern.resembles(rest) for pattern in patterns):
            found.append(line)
    return found


def unread(line: str) -> Notice:
    return Notice(
        "unread_lines",
        f'"{clipped(line, 80)}" seems to carry a figure, but was not read; match it in the '
        f"study, or {_ADVICE}",
    )


def too_few_times(found: int, frames: int) -> Notice:
    return Notice("unread_lines", f"it printed {found} times for {frames} inferences; see its log")
