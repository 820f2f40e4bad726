"""Text for people, made from counts and from what users and devices wrote."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def clipped(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def printable(text: str) -> str:
    """Put text on one line, with nothing that a terminal or a compiler would act on."""
    return "".join(c if c.isprintable() else " " if c.isspace() else "?" for c in text)
