"""The `[target]` table of a study whose kind is `bench`."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from power.process import Command
from power.settings import RelativePath, Seconds, Section, Share, quantity
from targets.sim.settings import SimSettings
from targets.trial.pattern import PatternText, check_reading
from targets.trial.settings import Patterns, Texts, TrialSettings
from targets.trial.template import Commands, OneOrMore


class Exchange(Section):
    send: str = Field(pattern=r"^[^\r\n]*$")
    expect: PatternText | None = None
    """The reply's last line."""


class Question(Exchange):
    expect: PatternText


class ShellSettings(Section):
    hello: Question | None = None
    set: Annotated[tuple[Exchange, ...], OneOrMore] = ()
    run: Question
    read: Annotated[tuple[Question, ...], OneOrMore] = ()
    results: Patterns = ()
    refusals: Patterns = ()
    faults: Patterns = ()
    line_end: Literal["\r", "\n", "\r\n"] = "\r"
    echo: bool = True


class BenchSettings(TrialSettings):
    not_conditions: ClassVar[tuple[str, ...]] = (
        "port", "baud", "timeout", "command_timeout", "wake", "character_gap", "flash", "reset",
        "input", "sim", "watch",
    )  # fmt: skip

    kind: Literal["bench"] = "bench"
    protocol: Literal["agent", "shell", "mlperf", "none"] = "agent"
    port: str | None = Field(default=None, min_length=1)
    baud: int = Field(default=115200, ge=50, le=20_000_000)
    timeout: Seconds = 5.0
    """How long the board may take to start or to answer, beyond the frames that it runs."""
    wake: Seconds | None = None
    """How long a sleeping UART needs after a first line end, before it hears a command."""
    character_gap: Seconds | None = None

    flash: Commands = ()
    reset: Commands = ()
    emulator: Command | None = None
    command_timeout: Seconds = 600.0
    build_knobs: Texts = ()
    """Beyond those that the commands name."""

    warmup: int = Field(default=2, ge=0, le=100_000)
    frames: int | None = Field(default=None, ge=2, le=1_000_000)
    """The least that a trial measures."""
    precision: Share = Field(default=0.01, gt=0)
    longest_run: Seconds = Field(default=10.0, le=300)
    watch: Annotated[float, quantity("time", zero=True), Field(le=300)] | None = None
    """For how long the winner is watched. By default that is 10 s, and none if it is simulated."""

    results: Texts = ()
    """Further figures to ask the agent for."""
    input: RelativePath | None = None
    """For `mlperf`."""
    shell: ShellSettings | None = None
    sim: SimSettings = SimSettings()

    @model_validator(mode="before")
    @classmethod
    def _shell_implies_its_protocol(cls, data: object) -> object:
        return {"protocol": "shell", **data} if isinstance(data, dict) and "shell" in data else data

    @model_validator(mode="after")
    def _suit_the_protocol(self) -> Self:
        if self.protocol == "shell" and self.shell is None:
            raise ValueError("the shell protocol needs a [target.shell] table with at least `run`")
        for key, protocol in {"shell": "shell", "input": "mlperf", "results": "agent"}.items():
            if getattr(self, key) and self.protocol != protocol:
                raise ValueError(f'{key} belongs to protocol = "{protocol}"; leave it out')
        if self.sim.energy_mode and self.protocol != "mlperf":
            raise ValueError('sim.energy_mode belongs to protocol = "mlperf"; leave it out')
        if self.emulator and (self.flash or self.reset):
            raise ValueError("an emulator is restarted in place of flash and reset; leave them out")
        if self.build and not (self.flash or self.emulator):
            raise ValueError("add `flash`, the command that puts a built image on the board")
        for name in self.results:
            check_reading(name, None)
        return self
