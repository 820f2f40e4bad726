"""The user's files that start a new series when they change: `target.inputs`, and scripts.

No pass rests on this list being whole, since every `dse run` measures its winner afresh.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from power.digests import digest, digest_of_file
from power.errors import InputError
from targets.target import Context

_MAX_INPUT_FILES = 50_000
_LONGEST_NAME = 255
_SCRIPTS = (".py", ".sh", ".bash", ".bat", ".cmd", ".ps1", ".mk", ".pl", ".js", ".jlink", ".cfg")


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


def input_files(patterns: Sequence[str], context: Context) -> set[Path]:
    """Find the files that the patterns of `target.inputs` name, outside the run's own folder."""
    folder, runs = context.folder.absolute(), _run_folder(context)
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
    return files


def _run_folder(context: Context) -> Path:
    """Return the folder that holds `work`, in which each bench may have a folder of its own."""
    work = context.work.resolve()
    return work.parent if work.name == "work" else work.parent.parent


def script_files(commands: Iterable[Sequence[str]], context: Context) -> set[Path]:
    """Find the scripts that commands name outright."""
    words = (word for command in commands for word in command if len(word) < _LONGEST_NAME)
    paths = (context.folder.absolute() / word for word in words if word.lower().endswith(_SCRIPTS))
    return set(filter(Path.is_file, paths))


class Watched:
    """Some files as they were when a run began."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._then = {path: (_stamp(path), digest_of_file(path)) for path in files}

    def changed(self) -> list[Path]:
        """List those whose content differs now, or that are gone."""
        touched = (path for path, (stamp, _) in self._then.items() if _stamp(path) != stamp)
        return sorted(p for p in touched if not _stamp(p) or digest_of_file(p) != self._then[p][1])


def _stamp(path: Path) -> tuple[int, int, int] | None:
    found = path.stat() if path.is_file() else None
    return found and (found.st_size, found.st_mtime_ns, found.st_ctime_ns)
