"""What is in doubt about a table, and the flags that settle it."""

import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from power.errors import InputError

_MOST_SHOWN = 40


class Answer(NamedTuple):
    """One flag. `name` is the column or the cell that it speaks of, if any."""

    flag: Literal["column", "cell", "table", "voltage", "decimal"]
    name: str
    value: str

    def __str__(self) -> str:
        text = f"{self.name}={self.value}" if self.name else self.value
        if re.search(r'["$`\\!]', text):
            return f"--{self.flag} {shlex.quote(text)}"
        return (
            f"--{self.flag} {text}" if re.fullmatch(r"[\w.]+", text) else f'--{self.flag} "{text}"'
        )


@dataclass(frozen=True)
class Question:
    subject: str
    problem: str
    options: Sequence[Sequence[Answer]]
    """Each option is one or more flags. The first is the likeliest."""
    is_example: bool = False
    """The first option only shows the form of an answer, with a made-up value."""


class UnclearError(InputError):
    """A table cannot be read until these questions are answered."""

    def __init__(self, questions: Iterable[Question]) -> None:
        self.questions = list(questions)
        super().__init__(_message(self.questions))


def ask(questions: Iterable[Question]) -> None:
    """Raise all of these questions at once, if there are any."""
    if listed := list(questions):
        raise UnclearError(listed)


def _message(questions: list[Question]) -> str:
    """Write a paragraph for each problem, and under it a line for each option."""
    alike: dict[tuple[str, int], list[Question]] = {}
    for question in questions[:_MOST_SHOWN]:
        alike.setdefault((question.problem, len(question.options)), []).append(question)
    lines = []
    for (problem, _), group in alike.items():
        subjects = ", ".join(question.subject for question in group)
        lines.append(f"{subjects}: {problem}" if subjects else problem)
        for number, flags in enumerate(zip(*(one.options for one in group), strict=True)):
            written = " ".join(str(answer) for answers in flags for answer in answers)
            lines.append(f"  {'or' if number else '  '} {written}")
    if len(questions) > _MOST_SHOWN:
        lines.append(f"There are {len(questions) - _MOST_SHOWN} more such questions.")
    return "\n".join(lines)
