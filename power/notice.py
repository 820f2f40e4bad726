"""A sentence about a figure, a trial or a run, with a code that programs can rely on."""

from typing import Self


class Notice(str):
    """A notice is its sentence, so `warnings` are strings to every program that reads them.

    Test the code, never the words. docs/notices.md lists every code.
    """

    code: str

    def __new__(cls, code: str, text: str) -> Self:
        notice = super().__new__(cls, text)
        notice.code = code
        return notice

    @property
    def text(self) -> str:
        return str(self)

    def __getnewargs__(self) -> tuple[str, str]:  # type: ignore[override]
        return self.code, str(self)

    @classmethod
    def of(cls, text: str, code: str) -> "Notice":
        """Give a code to a plain string, such as a plug-in's warning. A notice keeps its own."""
        return text if isinstance(text, Notice) else cls(code, text)

    def after(self, opening: str) -> "Notice":
        """Return the same notice with some words in front."""
        return Notice(self.code, opening + self)
