"""The files of `dse verify -o`: its checks as JUnit XML and as Markdown."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

from dse.report.labels import markdown
from dse.store.files import replacing
from power.errors import Error
from power.text import printable

State = Literal["pass", "fail", "skipped", "error"]
_JUNIT = {"fail": "failure", "skipped": "skipped", "error": "error"}


@dataclass(frozen=True)
class Line:
    state: State
    group: str
    name: str
    text: str


def as_junit(name: str, checks: list[Line], said: str = "") -> str:
    counts = {
        f"{tag}s".replace("skippeds", "skipped"): str(sum(c.state == state for c in checks))
        for state, tag in _JUNIT.items()
    }
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root, "testsuite", counts, name=printable(name), tests=str(len(checks))
    )
    for line in checks:
        case = ElementTree.SubElement(
            suite, "testcase", classname=f"dse.{line.group}", name=printable(line.name)
        )
        if line.state != "pass":
            ElementTree.SubElement(case, _JUNIT[line.state], message=printable(line.text))
        ElementTree.SubElement(case, "system-out").text = printable(line.text)
    ElementTree.SubElement(suite, "system-out").text = printable(said)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"


def as_markdown(name: str, checks: list[Line], said: str = "") -> str:
    marks = {"pass": "pass", "fail": "**FAIL**", "skipped": "skipped", "error": "**ERROR**"}
    rows = (
        f"| {marks[c.state]} | {c.group} | {markdown(c.name)} | {markdown(c.text)} |"
        for c in checks
    )
    head = ["| Result | Against | Check | Found |", "|---|---|---|---|"]
    return "\n".join([f"# {markdown(name)}", "", markdown(said), "", *head, *rows, ""])


WRITERS = {".xml": as_junit, ".md": as_markdown}


def write(path: Path, study: Path | str, checks: list[Line], said: str) -> None:
    text = WRITERS[path.suffix.lower()](f"dse verify {study}", checks, said)
    with replacing(path) as file:
        file.write(text.encode(errors="replace"))


def stopped(why: str) -> tuple[list[Line], str]:
    return [Line("error", "bench", "measuring", why)], "Nothing was verified."


def write_error(paths: Iterable[Path], study: Path | str, text: str) -> None:
    """Replace every file that can be written, since one bad name must not spare the others."""
    for path in (path for path in paths if path.suffix.lower() in WRITERS):
        with suppress(Error, OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            write(path, study, *stopped(text))
