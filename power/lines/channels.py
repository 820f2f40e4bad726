"""From a sketch's lines to the readings of each of its channels."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from power.errors import InputError, MeasurementError
from power.lines import cycles
from power.lines import records as line_records
from power.lines.cycles import Cycle
from power.lines.records import SIGNALS, Column, Record, Wiring, in_si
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
NO_SIGNAL = (
    "no column is a current or a power with its unit; name each of a line's values, "
    'like options.columns = ["time [ms]", "voltage [V]", "current [mA]"]'
)
ONE_CHANNEL = "if it is one channel, say options.channels = 1"


@dataclass(frozen=True, eq=False)
class Channel:
    name: str
    readings: Readings


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+|\d+", name.lower()))


def channel_named(names: Sequence[str], wanted: str) -> str | None:
    """Return the one name that is this text, or else has all of its words."""
    found = [name for name in names if name.lower() == wanted.lower()]
    found = found or [name for name in names if _words(wanted) <= _words(name)]
    return found[0] if len(found) == 1 else None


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

    def __init__(
        self,
        wiring: Wiring,
        columns: Sequence[str] = (),
        channels: int | None = None,
        is_saved: bool = False,
    ) -> None:
        """`columns` name the values of a line, and so many `channels` take turns."""
        self._wiring, self._columns, self._stated, self._is_saved = (
            wiring,
            columns,
            channels,
            is_saved,
        )
        self._first_counts = Counter[Column]()
        self._opener: Column | None = None
        self._was_steady = False
        self.cycle = Cycle()
        self.is_simulated = False
        """Our simulator has one channel, whatever its levels look like."""

    def parse(self, line: str) -> Record:
        if self._columns:
            return line_records.line_in_columns(line, self._columns, self._wiring)
        return line_records.labelled_line(line, self._wiring)

    def read(self, lines: Sequence[Record], allowed_loss: float = 1.0) -> list[Channel]:
        """Return each channel's readings. The first call learns how the sketch prints."""
        is_first = not self._first_counts
        counts = Counter(column for line in lines for column in line.values) + self._first_counts
        if is_first:
            self._opener = line_records.opener_of(lines)
        records = line_records.records_of(lines, self._opener, self._is_saved)
        known = line_records.recurring(counts)
        if not _signals(known):
            raise InputError(NO_SIGNAL)
        self._find_cycle(records, known)
        self._first_counts = self._first_counts or counts
        unread = line_records.mark_unread(records, known, self.cycle.size)
        if len(unread) > 1 + allowed_loss * len(records) and not is_first:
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
        return channels

    def _find_cycle(self, records: Sequence[Record], known: Sequence[Column]) -> None:
        stated = self._stated
        if stated == 1:
            return
        times = [column for column in known if column.role == "time"]
        cycles.mark_steps(records, in_si(records, times[0] if times else Column("", "time")))
        if self.cycle.size > 1:
            return
        cycle = cycles.marked_cycle(records)
        if cycle is None:
            tags = [tag for tag, count in Counter(r.tag for r in records).items() if count > 2]
            if len(tags) > 1:
                raise InputError(
                    f'its readings are marked "{tags[0]}" or "{tags[1]}" in no fixed order; have '
                    f"the sketch print its channels in turn, for options.channel; {ONE_CHANNEL}"
                )
            cycle = cycles.unnamed_cycle(stated or self._size_by_level(records, known))
        if stated and stated != cycle.size:
            raise InputError(f"options.channels is {stated}, but {cycle.size} take turns")
        self.cycle = cycle

    def _size_by_level(self, records: Sequence[Record], known: Sequence[Column]) -> int:
        if self.is_simulated or len(_signals(known)) > 1:
            return 1
        levels = np.nansum([in_si(records, column) for column in _signals(known)], axis=0)
        size = cycles.size_by_level(levels, self._was_steady)
        if not self._first_counts:
            self._was_steady = cycles.is_steady(levels)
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
            if self._is_saved:
                readings["stamp"] = np.array([record.stamp for record in records])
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


def signal_of(readings: Readings) -> Floats:
    return readings["current" if "current" in readings else "power"]
