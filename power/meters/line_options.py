"""The options of a line meter, and which of a sketch's channels they choose."""

from collections.abc import Sequence
from typing import NoReturn

import numpy as np
from pydantic import Field

from power.errors import InputError
from power.lines import cycles
from power.lines.channels import ONE_CHANNEL, Channel, channel_named, signal_of
from power.settings import Amperes, Section
from power.timeline import Readings


class LineOptions(Section):
    baud: int = Field(115200, ge=50, le=20_000_000)
    columns: tuple[str, ...] = ()
    """These name the values of a line. Without them, values have labels: `Current: 1 mA`."""
    current_limit: Amperes | None = None
    channel: str | int | None = None
    """This names the channel to use, or is `sum`."""
    channels: int | None = Field(None, ge=1, le=cycles.MAX_CHANNELS)
    """So many channels take turns under the same labels."""
    ignore: tuple[str, ...] = ()
    """A line that holds one of these texts is no reading."""


def chosen(channels: list[Channel], cycle: cycles.Cycle, options: LineOptions) -> list[Channel]:
    """Return the channels that the options choose, or ask."""
    wanted = None if options.channel is None else str(options.channel)
    is_unmarked = cycle.size > 1 and not cycle.anchor

    def ask(problem: str) -> NoReturn:
        names = " or ".join(f'"{channel.name[:40]}"' for channel in channels)
        escape = f"; {ONE_CHANNEL}" if cycle.size > 1 else ""
        raise InputError(
            f'{problem} add them up with options.channel = "sum", or pick one with '
            f"options.channel = {names}{escape}"
        )

    if is_unmarked and not options.channels:  # Levels only raise the question.
        ask(f"it seems to print {cycle.size} channels; say options.channels = {cycle.size}, and")
    if wanted is None and len(channels) > 1:
        ask(f"it seems to print {len(channels)} channels;")
    if wanted == "sum" and len(channels) == 1:
        raise InputError(
            "only one channel is seen; if several take turns, give their number as "
            "options.channels, or else leave options.channel out"
        )
    if wanted is None or wanted == "sum":
        return channels
    channels = _by_level(channels) if is_unmarked else channels
    if not (name := channel_named([channel.name for channel in channels], wanted)):
        ask(f'"{wanted}" is not the name of one channel;')
    return [channel for channel in channels if channel.name == name]


def _by_level(channels: list[Channel]) -> list[Channel]:
    """Number channels from the highest down, since nothing else shows which one is which."""
    ranked = sorted(channels, key=lambda channel: -np.nansum(signal_of(channel.readings)))
    if (np.diff([signal_of(channel.readings) for channel in ranked], axis=0) >= 0).any():
        raise InputError(
            "its channels have no labels and their levels meet, so none can be picked; have the "
            'sketch label them, or say options.channel = "sum"'
        )
    return [Channel(str(n + 1), channel.readings) for n, channel in enumerate(ranked)]


def summed(channels: Sequence[Channel], voltage: float | None) -> Readings:
    """Add up the channels' watts, each at its own voltage or else at the board's."""
    first = channels[0].readings
    if len(channels) == 1:
        return first
    found: Readings = {role: first[role] for role in ("time", "marker") if role in first}
    each = [channel.readings for channel in channels]
    watts = [
        one["power"] if "power" in one else one["current"] * one.get("voltage", voltage or np.nan)
        for one in each
    ]
    found["power"] = np.sum(watts, axis=0)
    if all("current" in one for one in each):
        found["current"] = np.sum([one["current"] for one in each], axis=0)
    return found
