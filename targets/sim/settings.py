"""The `[target.sim]` table: how the simulated bench is imperfect."""

from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator, Field

from power.quantities import parse
from power.settings import Seconds, Section, Share

Fault = Literal["hang", "reset", "garbage", "dropout", "wrong_output"]
FAULTS: tuple[Fault, ...] = get_args(Fault)


class SimSettings(Section):
    board: int = Field(default=0, ge=0)
    """Which specimen it is. The same number always deviates from the profile in the same way."""
    deviation: Share = Field(default=0.02, le=0.5)
    gain_error: Annotated[float, BeforeValidator(lambda text: parse(text, "share"))] = Field(
        default=0.0, gt=-0.9, lt=9
    )
    """The meter reads high by this share."""
    heating: Share = Field(default=0.0, le=1)
    """What the power gains with each measured run."""
    delay: Seconds | None = None
    """It is added to each trial."""
    faults: Share = Field(default=0.0, le=1)
    """The share of measured runs that are hit."""
    fault_kinds: tuple[Fault, ...] = Field(default=FAULTS[:4], min_length=1)
    energy_mode: bool = False
    """Whether MLPerf firmware pulses its pin in place of printing times."""
    seed: int | None = Field(default=None, ge=0)
    """It seeds noise and faults, and is the run's by default."""
