"""Set-up that changes the board, and undoing it."""

import json
import re
import time
from pathlib import Path

from power.errors import BenchError, MeasurementError
from targets.command.host import ConnectionLostError, Host
from targets.command.settings import CommandSettings
from targets.knobs import Config
from targets.trial.errors import RefusedError
from targets.trial.template import EVERYWHERE, agrees, fill

_FORMAT = 1
_UNSET = "<unsupported>"
"""What cpufreq's scaling_setspeed holds under any governor but userspace."""
_SETTLE_S = (0.0, 0.05, 0.3)
_MAX_SETTING_BYTES = 4096


class Changes:
    """What the files held is kept on disk, so that a killed run's successor can restore it."""

    def __init__(self, settings: CommandSettings, host: Host, work: Path) -> None:
        self._settings, self._host = settings, host
        self._note, self._log = work / "originals.json", work / "undo.log"
        self._originals: dict[str, str] = {}
        self._begun = self._note.is_file()
        if self._begun:
            self._originals = json.loads(self._note.read_bytes())["files"]

    def apply(self, values: Config, log: Path) -> None:
        wanted = [fill(pair, values) for pair in self._settings.write.items()]
        # All are read before any is written, since one file can change another.
        new = {path: self._original(path) for path, _ in wanted if path not in self._originals}
        if new or (self._settings.undo and not self._begun):
            self._originals |= new
            self._note.parent.mkdir(parents=True, exist_ok=True)
            draft = self._note.with_suffix(".part")
            draft.write_text(json.dumps({"format": _FORMAT, "files": self._originals}))
            draft.replace(self._note)
            self._begun = True
        # cpufreq may refuse a minimum above the old maximum, so what fails gets a second turn.
        refused = [(path, text) for path, text in wanted if self._host.write(path, text, log)]
        for path, text in refused:
            if failure := self._host.write(path, text, log):
                raise RefusedError(f"cannot write {text} to {path}: {failure}")
        for path, text in wanted:
            self._confirm(path, text)
        for command in self._settings.setup:
            if failure := self._host.run(fill(command, values), log).failure:
                raise RefusedError(f"set-up failed: {failure}")

    def check_kept(self, values: Config) -> None:
        """Something else, such as a thermal daemon, may change a setting while the program runs."""
        for path, text in (fill(pair, values) for pair in self._settings.write.items()):
            if not agrees("", text, found := self._read(path)):
                raise MeasurementError(f"{path} changed from {text} to {found[:60]} during the run")

    def _original(self, path: str) -> str:
        try:
            return self._read(path)
        except ConnectionLostError:
            raise
        except MeasurementError as error:
            raise BenchError(f"target.write: {error}; check the path") from None

    def _read(self, path: str) -> str:
        data = self._host.read(path)
        if len(data) > _MAX_SETTING_BYTES or b"\0" in data:
            raise BenchError(f"target.write: {path} holds more than a setting; use target.setup")
        text = data.decode(errors="replace").strip()
        # Some files list their choices and mark one: `none [mq-deadline] bfq`.
        chosen = re.fullmatch(r"[\w -]*\[([\w-]+)\][\w -]*", text)
        return chosen[1] if chosen and " " in text else text

    def _confirm(self, path: str, text: str) -> None:
        for pause in _SETTLE_S:
            time.sleep(pause)
            if agrees("", text, found := self._read(path)):
                return
        raise RefusedError(f"{path} holds {found[:60]} after {text} was written to it")

    def undo(self) -> None:
        """Tries everything, then tells what is left for the user."""
        if not self._begun:
            return
        left = []
        for command in self._settings.undo:
            try:
                failure = self._host.run(fill(command, EVERYWHERE), self._log).failure
            except BenchError as error:
                failure = str(error)
            if failure:
                left.append(f"run {' '.join(command)} ({failure})")
        waiting = [pair for pair in reversed(self._originals.items()) if pair[1] != _UNSET]
        for _ in range(2):
            waiting = [pair for pair in waiting if not self._restored(*pair)]
        left += [f"write {text} to {path}" for path, text in waiting]
        self._begun = False
        if left:
            raise BenchError(f"the set-up could not be undone; {'; '.join(left)}")
        self._originals = {}
        self._note.unlink(missing_ok=True)

    def _restored(self, path: str, text: str) -> bool:
        try:
            return self._host.write(path, text, self._log) is None
        except BenchError:
            return False
