"""The user's files on which figures depend: those that the study lists, and its scripts."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from power.digests import digest, digest_of_file
from power.errors import InputError
from targets.target import Context

_MAX_INPUT_FILES = 50_000
_SCRIPTS = (".py", ".sh", ".bash", ".bat", ".cmd", ".ps1", ".mk", ".pl", ".js", ".jlink", ".cfg")
_BUILT = (
    ".elf", ".axf", ".hex", ".bin", ".uf2", ".srec", ".so", ".tflite", ".pte", ".vmfb", ".onnx",
)  # fmt: skip
_PROGRAMS = (b"\x7fELF", b"MZ", b"\xcf\xfa\xed\xfe")
_WRITES = re.compile(r">>?|-o|--?[\w-]*(?:out|output|log|dump|save|result)(?:[_-]\w+)?")
_INTERPRETERS = ("sh", "bash", "dash", "zsh", "python", "python3", "{python}", "perl", "node")
_READ_UNASKED = {"make": ("Makefile", "makefile", "GNUmakefile"), "cmake": ("CMakeLists.txt",)}


def _files(pattern: str, folder: Path) -> Iterator[Path]:
    path = folder / pattern
    try:
        exists = path.exists()
    except OSError as error:
        raise InputError(f"target.inputs: {error.strerror}; check the path") from None
    found = [path] if exists else Path(path.anchor).glob(str(path.relative_to(path.anchor)))
    for top in found:
        for file in top.rglob("*") if top.is_dir() else [top]:
            hidden = any(
                part[0] == "." or part == "__pycache__" for part in file.relative_to(top).parts
            )
            if file.is_file() and not hidden:
                yield file


def digest_of(files: Iterable[Path]) -> str:
    """Hash names and contents, but not places or dates, so that a study can be moved."""
    return digest(sorted((path.name, digest_of_file(path)) for path in files), 16)


def input_files(patterns: Sequence[str], named: Sequence[str], context: Context) -> set[Path]:
    """Find `target.inputs`, or else the files in the study's folder that are `named`."""
    folder, runs = context.folder.absolute(), context.work.resolve().parent
    files: set[Path] = set()
    for pattern in patterns:
        if "\0" in pattern or any("**" in part != "**" for part in Path(pattern).parts):
            raise InputError(
                f"target.inputs: {pattern!r:.60} is no pattern; write it like src/**/*.c"
            )
        matched = False
        for file in _files(pattern, folder):
            matched = True
            if not (file.resolve().is_relative_to(runs) and folder.resolve() != runs):
                files.add(file)
            if len(files) > _MAX_INPUT_FILES:
                raise InputError(f"target.inputs: over {_MAX_INPUT_FILES:,} files; name fewer")
        if not matched:
            raise InputError(f"target.inputs: no file matches {pattern} in {folder}")
    if not patterns:
        files = {
            folder / word
            for word in named
            if not Path(word).is_absolute() and _is_file(folder / word)
        }
    return files


def _is_file(path: Path) -> bool:
    try:
        return path.is_file() and os.access(path, os.R_OK)
    except OSError:  # a word too long to be a name
        return False


def script_files(commands: Iterable[Sequence[str]], context: Context, prebuilt: bool) -> set[Path]:
    """Find the scripts that commands run, and the `prebuilt` programs, images and models.

    Any other file that they name may be their output.
    """
    folder, found = context.folder.absolute(), set()
    for command in commands:
        # One argument may be a whole command, as after sh -c.
        words = [*command, *(part for word in command if " " in word for part in word.split())]
        for before, word in zip(["", *words], words, strict=False):
            flag, _, value = word.rpartition("=")
            if _WRITES.fullmatch(flag or before):
                continue
            for name in _spellings(value.strip("\"';"), context):
                module = [f"{name.replace('.', '/')}{end}" for end in (".py", "/__main__.py")]
                names = [*_READ_UNASKED.get(name, ()), *(module if before == "-m" else ())]
                if Path(before).name in _INTERPRETERS or _is_source(name, folder, prebuilt):
                    names.append(name)
                found |= {folder / one for one in names if _is_file(folder / one)}
    return found


def _is_source(name: str, folder: Path, prebuilt: bool) -> bool:
    if name.lower().endswith(_SCRIPTS + _BUILT if prebuilt else _SCRIPTS):
        return True
    if not _is_file(folder / name):
        return False
    with (folder / name).open("rb") as file:
        start = file.read(4)
    # A program with a whole path is the system's, and differs from one machine to the next.
    is_program = start.startswith(_PROGRAMS) and not Path(name).is_absolute()
    return start.startswith(b"#!") or (prebuilt and is_program)


def _spellings(word: str, context: Context) -> list[str]:
    """A knob may choose the script, as in `{backend}.sh`."""
    words = [word]
    for knob in context.knobs:
        if f"{{{knob.name}}}" in word:
            words = [w.replace(f"{{{knob.name}}}", str(v)) for w in words for v in knob.values][
                :100
            ]
    return words


def may_write_files(commands: Sequence[Sequence[str]], context: Context) -> bool:
    """Tell whether commands could make an image or a model, as a script or `cp` could."""
    words = [word.partition("=")[0] for command in commands for word in command]
    writes = any(_WRITES.fullmatch(word) or word in ("cp", "mv", "ln") for word in words)
    return writes or bool(script_files(commands, context, prebuilt=False))
