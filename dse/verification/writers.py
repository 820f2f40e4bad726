"""The files of `dse verify -o`: its checks as JUnit XML and as Markdown."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

from dse.report.labels import MARKDOWN_SEAL, markdown, markdown_table
from dse.store.outputs import SEAL, Outputs, inputs_of_study
from power.errors import InputError
from power.text import printable

State = Literal["pass", "fail", "skipped", "error"]
_TAGS = {"fail": "failure", "skipped": "skipped", "error": "error"}
_COUNTS = {"fail": "failures", "skipped": "skipped", "error": "errors"}


@dataclass(frozen=True)
class Line:
    state: State
    group: str
    name: str
    text: str


def as_junit(name: str, checks: list[Line], said: str = "") -> str:
    counts = {key: str(sum(c.state == state for c in checks)) for state, key in _COUNTS.items()}
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root, "testsuite", counts, name=printable(name), tests=str(len(checks))
    )
    for line in checks:
        case = ElementTree.SubElement(
            suite, "testcase", classname=f"dse.{line.group}", name=printable(line.name)
        )
        if line.state != "pass":
            ElementTree.SubElement(case, _TAGS[line.state], message=printable(line.text))
        ElementTree.SubElement(case, "system-out").text = printable(line.text)
    ElementTree.SubElement(suite, "system-out").text = printable(said)
    ElementTree.indent(root)
    text = ElementTree.tostring(root, encoding="unicode", xml_declaration=True)
    return f"{text}\n<!-- {SEAL} -->\n"


def as_markdown(name: str, checks: list[Line], said: str = "") -> str:
    rows = ([c.state, c.group, c.name, c.text] for c in checks)
    table = markdown_table(["Result", "Against", "Check", "Found"], rows)
    table = table.replace("\n| fail ", "\n| **FAIL** ").replace("\n| error ", "\n| **ERROR** ")
    return "\n\n".join([f"# {markdown(name)}", markdown(said), table, MARKDOWN_SEAL])


_WRITERS = {".xml": as_junit, ".md": as_markdown}


def write(paths: Iterable[Path], study: Path, against: Path, checks: list[Line], said: str) -> None:
    """Write the checks to each path, in the format that its extension asks for."""
    outputs = Outputs([*inputs_of_study(study), against])
    for path in dict.fromkeys(paths):
        if path.suffix.lower() not in _WRITERS:
            raise InputError(f"{path}: cannot tell what to write; end it in .xml or .md")
        text = _WRITERS[path.suffix.lower()](f"dse verify {study}", checks, said)
        outputs.add(path, text.encode(errors="replace"))
    outputs.write()


def write_error(paths: Iterable[Path], study: Path, against: Path, why: str) -> None:
    """Write why nothing was verified."""
    error = Line("error", "bench", "measuring", why)
    write(paths, study, against, [error], "Nothing was verified.")
