"""What a table or a measurement leaves out: a load that the meter does not see, and waking up."""

from collections.abc import Mapping

import numpy as np

from power.notice import Notice
from power.quantities import show
from targets.device import Device
from targets.figures import figures_from
from targets.knobs import Batch, Floats, Value
from targets.result import Column

USUAL_WAKE = 300e-6
"""No built-in profile of a microcontroller states a longer wake-up."""
_AWAKE = ("none", "no", "off", "false", "0", "awake", "active", "run")


def with_load(columns: Mapping[str, Column], watts: float) -> dict[str, Column]:
    """Add a constant power to the totals. It is only stated, so the sums are estimates."""
    found = dict(columns)
    for name in columns.keys() & set(figures_from("meter")) if watts else ():
        own = columns[name]
        more = Column.of(np.full(len(own.value), watts), "estimated")
        if name == "energy":  # Without a time, the energy of the whole is unknown.
            time = columns.get("inference") or columns.get("latency")
            more = more.times(time.value if time else np.nan)
        value, low, high = (end + more.value for end in (own.value, own.low, own.high))
        found[name] = Column(value, low, high, more.provenance)
    return found


def longest_wake(batch: Batch, device: Device | None, period: float | None, rests: bool) -> Floats:
    """Return the longest that each configuration may take to wake.

    A sleep mode that the profile does not name may be any of its modes that fit the period. The
    same holds without a `sleep` knob, if there is a profile and the board `rests` between frames.
    """
    times = {name: mode.wake_time for name, mode in device.sleep.items()} if device else {}
    longest = {name: time.value * (1 + time.spread) for name, time in times.items()}
    fitting = [longest[name] for name, time in times.items() if time.value < (period or np.inf)]

    def of_mode(mode: Value) -> float:
        name = str(mode).lower().replace(" ", "_")
        return 0.0 if name in _AWAKE else longest.get(name, max(fitting, default=USUAL_WAKE))

    unnamed = "any" if fitting and rests else "none"
    return np.asarray(batch.lookup("sleep", of_mode, unnamed), dtype=float)


def wake_allowed(seconds: float, advice: str) -> Notice:
    text = f"Wake-up was not timed, so the latency allows up to {show(seconds, 'time')} for it"
    return Notice("wake_allowed", f"{text}; {advice}.")
