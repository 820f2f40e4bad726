"""The machine that runs the benchmark: this one, or one behind a prefix such as ssh."""

import base64
import re
import shlex
from collections.abc import Sequence
from pathlib import Path, PurePath

from power import process
from power.errors import BenchError, MeasurementError
from power.process import Outcome

_JOINING = frozenset({"ssh", "dbclient", "plink", "adb"})
"""These join their arguments with spaces, for a shell on the other side to split again."""
_SSH_LOST, _NOT_FOUND = 255, 127
_OWN_STATUS = "; exit $(($? == 255 ? 254 : $?))"
"""This keeps 255 for ssh itself: a program that returns -1 is no lost connection."""
_ADB_LOST = re.compile(r"^(adb|error): (no devices|device|closed|more than one)", re.MULTILINE)
# Between marks, since a prefix may print banners; as base64, since a terminal may change bytes.
_READ = 'echo "<<<" && base64 < "$1" && echo ">>>"'
_WRITE = 'printf "%s\\n" "$2" > "$1"'
_MAX_FILE_BYTES = 32 << 20


class ConnectionLostError(MeasurementError):
    """The prefix, not the command, failed."""


class Host:
    def __init__(
        self, prefix: Sequence[str], remote_shell: bool | None, folder: Path, timeout: float
    ) -> None:
        self._prefix, self._folder, self._timeout = tuple(prefix), folder, timeout
        programs = {PurePath(word).stem.lower() for word in prefix}
        self._joins = bool(programs & _JOINING) if remote_shell is None else remote_shell

    def command(self, words: Sequence[str]) -> list[str]:
        return [*self._prefix, *([shlex.join(words) + _OWN_STATUS] if self._joins else words)]

    def run(self, words: Sequence[str], log: Path | None = None) -> Outcome:
        done = process.run(self.command(words), timeout=self._timeout, folder=self._folder, log=log)
        is_lost = done.status == _SSH_LOST or (done.status and _ADB_LOST.search(done.output))
        if self._joins and is_lost:
            raise ConnectionLostError(f"the board cannot be reached: {done.failure}")
        if self._prefix and done.status == _NOT_FOUND:
            raise BenchError(f"{done.failure}; install {words[0]} there, or give its whole path")
        return done

    def read(self, path: str) -> bytes:
        """Read a file of up to 32 MiB."""
        data = self._read_there(path) if self._prefix else self._read_here(path)
        if len(data) > _MAX_FILE_BYTES:
            raise MeasurementError(f"cannot read {path}: it is over 32 MiB")
        return data

    def _read_here(self, path: str) -> bytes:
        try:
            with (self._folder / path).open("rb") as file:
                return file.read(_MAX_FILE_BYTES + 1)
        except OSError as error:
            raise MeasurementError(f"cannot read {path}: {error.strerror}") from None

    def _read_there(self, path: str) -> bytes:
        done = self.run(["sh", "-c", _READ, "sh", path])
        found = re.search(r"<<<([\w+/=\s]*)>>>", done.output, re.ASCII)
        if done.failure or not found:
            reason = "it is over 32 MiB" if done.is_cut else "it arrived damaged"
            raise MeasurementError(f"cannot read {path}: {done.failure or reason}")
        try:
            return base64.b64decode(found[1])
        except ValueError:
            raise MeasurementError(f"cannot read {path}: it arrived damaged") from None

    def write(self, path: str, text: str, log: Path | None = None) -> str | None:
        """Write a line to a file, and return the reason if that is refused."""
        return self.run(["sh", "-c", _WRITE, "sh", path, text], log).failure

    def remove(self, path: str) -> None:
        if self._prefix:
            self.run(["rm", "-f", "--", path])
        else:
            (self._folder / path).unlink(missing_ok=True)
