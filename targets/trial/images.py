"""Builds each firmware image once, and again when what it is made from changes."""

import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from power import process
from power.digests import digest, digest_of_bytes, digest_of_file
from power.errors import BenchError, InputError
from power.notice import Notice
from targets.knobs import Config, Value
from targets.target import Context
from targets.trial.errors import RefusedError
from targets.trial.template import EVERYWHERE, Commands, fill, names_in, words_of

_MAX_INPUT_FILES = 50_000
_HOPELESS_BUILDS = 3
_STAMP = "dse-image.json"


def _files(pattern: str, folder: Path) -> Iterator[Path]:
    path = folder / pattern
    found = [path] if path.exists() else Path(path.anchor).glob(str(path.relative_to(path.anchor)))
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


def inputs_digest(patterns: Sequence[str], named: Sequence[str], context: Context) -> str:
    """Of `target.inputs`, and of the files in the study's folder that arguments name outright."""
    folder, runs = context.folder.absolute(), context.work.resolve().parent
    files: set[Path] = set()
    for pattern in patterns:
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
        files = {folder / word for word in named if _is_own_file(word, folder)}
    return digest_of(files)


def _is_own_file(word: str, folder: Path) -> bool:
    try:
        return not Path(word).is_absolute() and (folder / word).is_file()
    except OSError:  # a word too long to be a name
        return False


@dataclass(frozen=True)
class Image:
    name: str
    values: Config
    """What placeholders in the flash command stand for."""


class Images:
    def __init__(self, build: Commands, timeout: float, context: Context, inputs: str) -> None:
        self._commands, self._timeout = build, timeout
        self._context, self._inputs = context, inputs
        self._folder = context.work.absolute() / "images"
        self._failures: dict[str, Notice] = {}
        self._one_built = False
        # Without {image} every build writes to the same place, where only the latest survives.
        self._kept_apart = "image" in names_in(words_of(build))
        self._latest: str | None = None

    def get(self, knobs: Config, model: Path | None, log: Path) -> Image:
        """The image for these build-time knobs. RefusedError if it cannot be built."""
        recipe = {
            "format": 1,
            "knobs": knobs,
            "build": self._commands,
            "inputs": self._inputs,
            "model": digest_of([model]) if model else None,
        }
        text = json.dumps(recipe, sort_keys=True, indent=2)
        name = digest_of_bytes(text.encode())
        folder = self._folder / name
        values: dict[str, Value] = {**EVERYWHERE, "image": str(folder), **knobs}
        if model:
            values["model"] = str(model.absolute())
        if name in self._failures:
            raise RefusedError(self._failures[name])
        self._folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self._folder / f"{name}.lock"):
            if not ((folder / _STAMP).exists() if self._kept_apart else self._latest == name):
                self._build(name, values, log)
                (folder / _STAMP).write_text(text, encoding="utf-8")
        self._one_built, self._latest = True, name
        return Image(name, values)

    def _build(self, name: str, values: Config, log: Path) -> None:
        folder, self._latest = self._folder / name, None
        shutil.rmtree(folder, ignore_errors=True)  # what an interrupted build left
        folder.mkdir(exist_ok=True)
        timeout, home = self._timeout, self._context.folder
        for command in self._commands:
            outcome = process.run(fill(command, values), timeout=timeout, folder=home, log=log)
            if outcome.failure:
                self._failures[name] = Notice(
                    "build_failed", f"the build failed: {outcome.failure}"
                )
                if not self._one_built and len(self._failures) >= _HOPELESS_BUILDS:
                    raise BenchError(f"no image builds: {outcome.failure}; see {log}")
                raise RefusedError(self._failures[name])
