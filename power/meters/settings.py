"""The `[meter]` table of a study file."""

import hashlib
import json
from typing import Any, Self

from pydantic import Field, model_validator

from power.meters import driver_of
from power.settings import Section, Share, Volts
from power.survey import ALLOWED_LOSS


class MeterSettings(Section):
    kind: str
    port: str | None = None
    """A name, a pyserial URL, a USB serial number, or `sim`."""
    voltage: Volts | None = None
    """The board's supply. Only a meter that reads voltage or power can do without it."""
    powers_board: bool = False
    accuracy: Share | None = Field(None, lt=1)
    """In place of the maker's figure, for a meter that has been calibrated."""
    marker: str | None = None
    allowed_loss: Share = Field(ALLOWED_LOSS, le=1)
    options: dict[str, Any] = {}
    """Those of its kind."""

    @model_validator(mode="after")
    def _suit_the_kind(self) -> Self:
        driver_of(self.kind)(self)
        return self

    def simulated_at(self, url: str) -> Self:
        """For a simulator, which may power its board without being told to."""
        supplies = getattr(driver_of(self.kind)(self), "only_supplies", False)
        return self.model_copy(update={"port": url, "powers_board": self.powers_board or supplies})

    def conditions(self) -> dict[str, str]:
        """The settings on which figures depend, by readable name."""
        options = json.dumps(self.options, sort_keys=True, default=str)
        digest = hashlib.sha256(options.encode()).hexdigest()[:12]
        named = self.model_dump(exclude={"port", "allowed_loss", "options"})
        named["options"] = options if len(options) < 80 else digest
        return {f"meter.{name}": str(value) for name, value in named.items()}
