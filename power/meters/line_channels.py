"""From a sketch's lines to the readings of one channel, or of the sum of all."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
from pydantic import Field

from power.errors import InputError, MeasurementError
from power.meters import line_cycles, line_records
from power.meters.line_cycles import Cycle
from power.meters.line_records import SIGNALS, Column, Record, in_si
from power.meters.settings import MeterSettings
from power.settings import Amperes, Section
from power.timeline import Readings
from power.trace import Floats

_SUPPLY_WORDS = ("main", "load", "bus")
"""Of several voltages, the first that is named so is the board's."""
_COMMON_WORDS = {
    *_SUPPLY_WORDS,
    *("current", "curr", "i", "idd", "icc"),
    *("power", "pwr", "p"),
    *("voltage", "volt", "u", "v", "vdd", "vcc", "vbus", "shunt", "vshunt"),
}
_NO_SIGNAL = (
    "no column is a current or a power with its unit; name each of a line's values, "
    'like options.columns = ["time [ms]", "voltage [V]", "current [mA]"]'
)
_ONE_CHANNEL = "if it is one channel, say options.channels = 1"


class LineOptions(Section):
    baud: int = Field(115200, ge=50, le=20_000_000)
    columns: tuple[str, ...] = ()
    """These name the values of a line. Without them, values have labels: `Current: 1 mA`."""
    current_limit: Amperes | None = None
    channel: str | int | None = None
    """This names the channel to use, or is `sum`."""
    channels: int | None = Field(None, ge=1, le=line_cycles.MAX_CHANNELS)
    """So many channels take turns under the same labels."""
    ignore: tuple[str, ...] = ()
    """A line that holds one of these texts is no reading."""


@dataclass(frozen=True, eq=False)
class Channel:
    name: str
    readings: Readings


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+|\d+", name.lower()))


def _own_words(column: Column) -> set[str]:
    """Return the words of a label that say whose value it is, as `core` in `core current`."""
    return _words(column.name) - _COMMON_WORDS


def _partner(
    signal: Column, columns: Sequence[Column], role: str, *, is_alone: bool
) -> Column | None:
    """Find the voltage, say, of a current: one that is named like it, or else the common one."""
    others = [column for column in columns if column.role == role]
    found = [column for column in others if _own_words(column) == _own_words(signal)]
    found = found or [column for column in others if not _own_words(column)]
    found = found or (others if is_alone else [])
    for word in _SUPPLY_WORDS:
        found = [column for column in found if word in _words(column.name)] or found
    if len(found) > 1:
        names = " and ".join(f'"{column.name[:40]}"' for column in found[:4])
        raise InputError(
            f'{names} could each be the {role} of "{signal.name}"; name the values of a line in '
            'options.columns, with "ignore" for the others, or have the sketch print only one'
        )
    return found[0] if found else None


def _signals(columns: Sequence[Column]) -> list[Column]:
    """List one column for each channel: its current, or else its power."""
    currents = [column for column in columns if column.role == "current"]
    owners = [_own_words(column) for column in currents]
    powers = [column for column in columns if column.role == "power"]
    signals = currents + [
        power for power in powers if not currents or _own_words(power) not in [set(), *owners]
    ]
    # `CH2: 40` beside `CH1: 2.7 mA` is a channel too, though it lacks a unit.
    stems = {re.sub(r"\d", "", column.name) for column in signals}
    unsure = [c for c in columns if not c.role and re.sub(r"\d", "", c.name) in stems]
    return signals + unsure


class Sketch:
    """It learns how a sketch prints from the first lines, and holds each capture to that."""

    def __init__(self, settings: MeterSettings, options: LineOptions) -> None:
        self._settings, self._options = settings, options
        self._wiring = line_records.Wiring(settings.marker or "marker", settings.shunt)
        self._first_counts = Counter[Column]()
        self._opener: Column | None = None
        self._first: list[tuple[str, list[str]]] | None = None
        self._was_steady = False
        self.cycle = Cycle()
        self.is_simulated = False
        """Our simulator has one channel, whatever its levels look like."""
        if options.columns:
            described = [line_records.described(text, self._wiring) for text in options.columns]
            self._require({c.role for c, unit in described if unit or c.role == "marker"})

    def _require(self, roles: set[str | None]) -> None:
        if not roles & set(SIGNALS):
            raise InputError(_NO_SIGNAL)
        if not roles & {"voltage", "power"}:
            self._settings.required_voltage()
        if self._settings.marker and "marker" not in roles:
            raise InputError(f"the marker {self._settings.marker} is not among options.columns")

    def parse(self, line: str) -> Record:
        if self._options.columns:
            return line_records.line_in_columns(line, self._options.columns, self._wiring)
        return line_records.labelled_line(line, self._wiring)

    def read(self, lines: Sequence[Record], *, any_loss: bool = False) -> list[Channel]:
        """Return the channels that the options choose. The first call is the greeting."""
        is_first = self._first is None
        counts = Counter(column for line in lines for column in line.values) + self._first_counts
        if is_first:
            self._opener, self._first_counts = line_records.opener_of(lines), counts
        records = line_records.records_of(lines, self._opener)
        known = line_records.recurring(counts)
        if not _signals(known):
            raise InputError(_NO_SIGNAL)
        self._find_cycle(records, known)
        unread = line_records.mark_unread(records, known, self.cycle.size)
        if len(unread) > 1 + self._settings.allowed_loss * len(records) and not (
            is_first or any_loss
        ):
            raise MeasurementError(
                f'{len(unread):,} readings were lost to lines like "{unread[-1][:60]}"; check '
                "options.columns, or list a text of those lines in options.ignore"
            )
        turns = self.cycle.turns(records)
        channels = [
            channel
            for place, name in enumerate(self.cycle.names)
            for channel in self._channels(name, [turn[place] for turn in turns], known)
        ]
        if not channels:
            raise MeasurementError("it printed no whole reading; capture for longer")
        if self.cycle.size > 1:
            self._check_pairing(channels, lines)
        chosen = self._chosen(channels)
        shape = sorted((channel.name, sorted(channel.readings)) for channel in chosen)
        self._first = self._first or shape
        if shape != self._first:
            raise MeasurementError("it no longer prints the values that it did at first")
        return chosen

    def _find_cycle(self, records: Sequence[Record], known: Sequence[Column]) -> None:
        stated = self._options.channels
        if stated == 1:
            return
        times = [column for column in known if column.role == "time"]
        line_cycles.mark_steps(records, in_si(records, times[0] if times else Column("", "time")))
        if self.cycle.size > 1:
            return
        cycle = line_cycles.marked_cycle(records)
        if cycle is None:
            tags = [tag for tag, count in Counter(r.tag for r in records).items() if count > 2]
            if len(tags) > 1:
                raise InputError(
                    f'its readings are marked "{tags[0]}" or "{tags[1]}" in no fixed order; have '
                    f"the sketch print its channels in turn, for options.channel; {_ONE_CHANNEL}"
                )
            cycle = line_cycles.unnamed_cycle(stated or self._size_by_level(records, known))
        if stated and stated != cycle.size:
            raise InputError(f"options.channels is {stated}, but {cycle.size} take turns")
        self.cycle = cycle

    def _size_by_level(self, records: Sequence[Record], known: Sequence[Column]) -> int:
        if self.is_simulated:
            return 1
        levels = np.nansum([in_si(records, column) for column in _signals(known)], axis=0)
        size = line_cycles.size_by_level(levels, self._was_steady)
        if self._first is None:
            self._was_steady = line_cycles.is_steady(levels)
        return size

    def _channels(
        self, prefix: str, records: Sequence[Record], known: Sequence[Column]
    ) -> list[Channel]:
        counts = Counter(column for record in records for column in record.values)
        least = len(records) / 10 if self.cycle.size > 1 else 0
        columns = [column for column in known if counts[column] > least]
        values = {column: in_si(records, column) for column in columns}
        usable = [column for column in columns if not np.isnan(values[column]).all()]
        is_lost = np.array([record.is_lost for record in records])
        signals, channels = _signals(columns), []
        for signal in signals:
            readings = {signal.role or "current": values[signal]}
            for role in ("time", "marker", "voltage", "shunt", "power"):
                # An INA chip's power has far coarser steps than its current and voltage.
                if role == "power" and (signal.role == "power" or "voltage" in readings):
                    continue
                is_alone = len(signals) == 1 or role in ("time", "marker")
                partner = _partner(signal, usable, role, is_alone=is_alone)
                # A power that is common to several currents is not that of one of them.
                if partner and (role != "power" or is_alone or _own_words(partner)):
                    readings[role] = values[partner]
            for role in readings.keys() & set(SIGNALS):
                readings[role] = np.where(is_lost, np.nan, readings[role])
            name = f"{prefix} {signal.name}" if len(signals) > 1 or not prefix else prefix
            channels.append(Channel(name.strip(), readings))
        return channels

    def _check_pairing(self, channels: Sequence[Channel], lines: Sequence[Record]) -> None:
        """Refuse voltages that could belong to the current before them, or to the one after."""
        roles = [{column.role for column in line.values} for line in lines]
        apart = sum("voltage" in some and not some & set(SIGNALS) for some in roles)
        volts = [np.nanmean(c.readings["voltage"]) for c in channels if "voltage" in c.readings]
        if not self._opener and apart > len(lines) / 20 and max(volts) > 1.02 * min(volts):
            raise InputError(
                "nothing shows which voltage goes with which current; have the sketch print "
                "each channel on one line, or a blank line after each"
            )

    def _ask(self, problem: str, channels: Sequence[Channel]) -> NoReturn:
        names = " or ".join(f'"{channel.name[:40]}"' for channel in channels)
        escape = f"; {_ONE_CHANNEL}" if self.cycle.size > 1 else ""
        raise InputError(
            f'{problem}; add them up with options.channel = "sum", or pick one with '
            f"options.channel = {names}{escape}"
        )

    def _chosen(self, channels: list[Channel]) -> list[Channel]:
        wanted = None if self._options.channel is None else str(self._options.channel)
        if wanted is None and len(channels) > 1:
            self._ask(f"it seems to print {len(channels)} channels", channels)
        if wanted == "sum" and len(channels) == 1:
            raise InputError(
                "only one channel is seen; if several take turns, give their number as "
                "options.channels, or else leave options.channel out"
            )
        if wanted not in (None, "sum"):
            if self.cycle.size > 1 and not self.cycle.anchor:
                channels = _by_level(channels)
            found = [channel for channel in channels if channel.name.lower() == wanted.lower()]
            found = found or [c for c in channels if _words(wanted) <= _words(c.name)]
            if len(found) != 1:
                self._ask(f'"{wanted}" is not the name of one channel', channels)
            channels = found
        for channel in channels:
            if np.isnan(signal_of(channel.readings)).all() and self._first is None:
                raise InputError(f'"{channel.name}" has no value with a unit: {_NO_SIGNAL}')
            self._require(set(channel.readings))
        return channels


def signal_of(readings: Readings) -> Floats:
    return readings["current" if "current" in readings else "power"]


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
