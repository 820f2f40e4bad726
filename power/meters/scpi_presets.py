"""What the SCPI driver needs to know of an instrument, and that for those we know."""

from typing import Literal, Self

from pydantic import Field, model_validator

from power.process import fill
from power.settings import Amperes, Hertz, Section, Share

_OFFSETS = ((1e-5, 700e-12), (1e-4, 6e-9), (1e-3, 60e-9), (1e-2, 600e-9), (0.1, 6e-6))


class Description(Section):
    """Commands may hold {voltage}, {current_limit}, {nplc} and, in `fetch`, {count}."""

    identity: str = ""
    """The reply to *IDN? must hold this text."""
    baud: int = Field(9600, ge=50, le=20_000_000)
    line_end: Literal["\n", "\r", "\r\n"] = "\n"
    setup: tuple[str, ...] = ()
    supply: tuple[str, ...] = ()
    """These are sent after `setup`, and only if the meter is told to power the board."""
    release: tuple[str, ...] = ()
    """These undo `supply` at the end."""
    errors: str = ":SYST:ERR?"
    """The reply to this query starts with 0 if all is well. It is empty if there is none."""
    start: tuple[str, ...] = ()
    """These fill the instrument's buffer. Without them, `fetch` is asked again and again."""
    stop: tuple[str, ...] = ()
    count: str = ""
    fetch: str
    fields: tuple[Literal["time", "current", "voltage", "power", "ignore"], ...] = ("current",)
    """Each reading in the reply to `fetch` holds these, in SI."""
    highest_voltage: float = Field(5.5, gt=0)
    """This many volts guard against a slip of the finger."""
    current_limit: Amperes | None = None
    nplc: float = Field(1, ge=0.001, le=100)
    rate: Hertz | None = None
    """Buffered readings that have no time come at this rate."""
    accuracy: Share | None = Field(None, lt=1)

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if not {"current", "power"} & set(self.fields):
            raise ValueError("fields must include current or power")
        if self.start and "time" not in self.fields and self.rate is None:
            raise ValueError("buffered readings need a time among their fields, or a rate")
        if self.supply and not self.release:
            raise ValueError("supply needs release: the commands that switch it off again")
        values = {"voltage": 0, "nplc": 0} | ({"current_limit": 0} if self.current_limit else {})
        fill([*self.setup, *self.supply, *self.release, *self.start, *self.stop], values)
        fill([self.fetch], values | ({"count": 0} if self.count else {}))
        return self


# *RST switches the output off, and undoes another user's level, 4-wire sensing, offset and filter.
# Both stay in one range, since a board browns out while a source meter changes it. The limit is
# set before the range, which it bounds. Auto-zero would leave two thirds of the time unmeasured,
# so it runs once before each capture.
PRESETS: dict[str, dict[str, object]] = {
    "keithley-2400": {
        "identity": "MODEL 24",
        "line_end": "\r",
        "current_limit": "100 mA",
        "setup": [
            "*RST", ":SOUR:FUNC VOLT", ":SOUR:VOLT:MODE FIX", ":SOUR:DEL 0", ":SENS:FUNC:CONC OFF",
            ':SENS:FUNC "CURR"', ":SENS:CURR:PROT {current_limit}",
            ":SENS:CURR:RANG {current_limit}", ":SENS:CURR:NPLC {nplc}", ":FORM:ELEM CURR,TIME",
            ":TRAC:TST:FORM ABS", ":TRIG:COUN 2500",
        ],
        "supply": [":SOUR:VOLT:RANG {voltage}", ":SOUR:VOLT {voltage}", ":OUTP ON"],
        "release": [":OUTP OFF"],
        "start": [
            "*CLS", ":SYST:AZER:STAT ONCE", ":SYST:AZER:STAT OFF", ":TRAC:CLE", ":TRAC:POIN 2500",
            ":TRAC:FEED SENS", ":TRAC:FEED:CONT NEXT", ":INIT",
        ],
        # The buffer stays armed through :ABOR and *RST, and refuses changes while it is.
        "stop": [":ABOR", ":TRAC:FEED:CONT NEV"],
        "count": ":TRAC:POIN:ACT?",
        "fetch": ":TRAC:DATA?",
        "fields": ["current", "time"],
    },
    "keithley-2450": {
        "identity": "MODEL 24",
        "current_limit": "100 mA",
        "setup": [
            "*RST", ":SOUR:FUNC VOLT", ':SENS:FUNC "CURR"', ":SOUR:VOLT:ILIM {current_limit}",
            ":SENS:CURR:RANG {current_limit}", ":SENS:CURR:NPLC {nplc}", ":SENS:CURR:AZER OFF",
            ":SOUR:VOLT:READ:BACK OFF", ":SOUR:VOLT:DEL 0",
        ],
        "supply": [":SOUR:VOLT {voltage}", ":OUTP ON"],
        "release": [":OUTP OFF"],
        "start": [
            "*CLS", ":SENS:AZER:ONCE", ':TRAC:CLE "defbuffer1"',
            ':TRIG:LOAD "DurationLoop", 86400, 0', ":INIT",
        ],
        "stop": [":ABOR"],
        "count": ':TRAC:ACT? "defbuffer1"',
        "fetch": ':TRAC:DATA? 1, {count}, "defbuffer1", REL, READ',
        "fields": ["time", "current"],
    },
}  # fmt: skip


def keithley_offset(current_limit: float) -> float:
    """Return what any reading may be off by, after SPEC-2400 rev. H, which covers SPEC-2450."""
    return next((offset for top, offset in _OFFSETS if current_limit <= 1.05 * top), 570e-6)
