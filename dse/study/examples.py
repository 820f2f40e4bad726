"""The studies that come with the package, and copying one to start from."""

import re
from pathlib import Path

from dse.store.outputs import Outputs, checksum
from power.errors import InputError, choices_hint

_HOME = Path(__file__).parents[2] / "studies"
_BORROWED = re.compile(r'"\.\./([\w-]+/)([\w.-]+)')
"""A file of another example, which is written once."""
_AGENT = "../../targets/agent"


def examples() -> dict[str, str]:
    """Return each one's name, and the first line of its study file."""
    files = sorted(_HOME.glob("*/study.toml"), key=lambda path: path.parent.name)
    return {f.parent.name: f.read_text("utf-8").partition("\n")[0].lstrip("# ") for f in files}


def copy_example(name: str, folder: Path) -> list[Path]:
    """Return the files written. Nothing is written if one of them would replace the user's own."""
    if name not in examples():
        raise InputError(f"--example: there is no {name}; {choices_hint(name, examples())}")
    home = _HOME / name
    contents = {
        path.relative_to(home): path.read_bytes()
        for path in sorted(home.rglob("*"))
        if path.is_file() and not {"__pycache__", "runs"} & set(path.relative_to(home).parts)
    }
    study = contents[Path("study.toml")].decode()
    contents |= {
        Path(file): (_HOME / other / file).read_bytes() for other, file in _BORROWED.findall(study)
    }
    if _AGENT in study:
        agent = sorted((_HOME.parent / "targets" / "agent").glob("*.[ch]"))
        contents |= {Path("agent", path.name): path.read_bytes() for path in agent}
    contents[Path("study.toml")] = _BORROWED.sub(r'"\2', study.replace(_AGENT, "agent")).encode()
    if folder.is_file():
        raise InputError(f"{folder}: is a file; give a folder, and name a table with --from")
    outputs = Outputs()
    for path, content in contents.items():
        outputs.add(folder / path, content, [checksum(content)])
    return outputs.write()
