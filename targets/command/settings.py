"""The `[target]` table of a study whose kind is `command`."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from power.process import Command
from power.settings import Seconds
from targets.command.printed_json import check_paths
from targets.trial.settings import Patterns, TrialSettings
from targets.trial.template import Commands, Dotted


class CommandSettings(TrialSettings):
    not_conditions: ClassVar[tuple[str, ...]] = ("prefix", "remote_shell", "timeout", "undo")

    kind: Literal["command"] = "command"
    prefix: Command | None = None
    """Put before every command but `build`: `ssh root@board`, `adb shell`, `sudo`."""
    remote_shell: bool | None = None
    """Whether the prefix hands its arguments to a shell. Known for ssh and adb."""

    write: dict[str, str] = {}
    """What to write to each file, such as cpufreq's. It is read back, and undone at the end."""
    setup: Commands = ()
    run: Command
    undo: Commands = ()
    timeout: Seconds = 600.0

    preset: Literal["tflite", "executorch", "iree"] | None = None
    results: Patterns = ()
    paths: Annotated[dict[str, str], Dotted] = Field(default={}, alias="json")
    """Where each figure is in the JSON that the command prints."""
    warmup: int | None = Field(default=None, ge=0)
    """How many of the first printed times to drop."""
    frames: int | None = Field(default=None, ge=1)
    """How many inferences the command runs, if it prints only their mean."""
    etdump: str | None = None
    stages: dict[str, Annotated[int, Field(ge=0)]] = {}
    """Each stage's first instruction in the ETDump."""

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.etdump and self.preset != "executorch":
            raise ValueError('etdump belongs to preset = "executorch"; add that, or leave it out')
        if self.stages and not self.etdump:
            raise ValueError("stages are read from an ETDump; name its file with etdump")
        if self.remote_shell and not self.prefix:
            raise ValueError("remote_shell describes a prefix; add one, or leave it out")
        check_paths(self.paths)
        return self
