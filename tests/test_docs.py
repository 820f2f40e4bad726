"""The manual's commands and programs run as written, and its links lead somewhere."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from power.notice import EFFECTS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(
        r"^```(sh|python)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL
    )


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name
)
def test_a_pages_examples_run_in_order(page, dse, tmp_path):
    for language, text in blocks(page):
        if language == "python":
            done = subprocess.run(
                [sys.executable, "-c", text], cwd=tmp_path, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stderr
            continue
        for line in text.replace("\\\n", " ").splitlines():
            if words := shlex.split(line, comments=True):
                assert words[0] == "dse", line
                done = dse(*words[1:])
                assert done.returncode == ("# exits with 1" in line), (
                    f"{line}\n{done.stdout}{done.stderr}"
                )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_notice_is_listed_under_its_effect():
    sections = re.split(r"^## (\w+)s$", (ROOT / "docs/notices.md").read_text("utf-8"), flags=re.M)
    listed = {
        code: effect.lower()
        for effect, text in zip(sections[1::2], sections[2::2], strict=True)
        for cell in re.findall(r"^\| (`.*?`) \|", text, re.M)
        for code in re.findall(r"`(\w+)`", cell)
    }
    assert listed == EFFECTS
