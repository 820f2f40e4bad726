"""Each driver against a literal dialogue, which owes nothing to our simulators."""

import time

import pytest

from power import BenchError, MeterSettings
from power.meters import driver_of
from power.meters.link import Link


class Transcript(Link):
    """It expects exactly these commands in this order, and gives each one's reply."""

    def __init__(self, dialogue):
        super().__init__("transcript")
        self.dialogue, self.replies, self.farewell = list(dialogue), [], ()

    def write(self, data):
        assert self.dialogue, f"{data} comes after the end"
        command, reply = self.dialogue.pop(0)
        assert data == command
        if reply:
            self.replies.append(reply)

    def write_at_end(self, *commands):
        self.farewell = commands

    def receive(self, timeout):
        if not self.replies:
            time.sleep(min(timeout, 0.002))
            return []
        return [(time.perf_counter(), self.replies.pop(0))]

    def close(self):
        pass


def attached(dialogue, **given):
    settings, link = MeterSettings(**given), Transcript(dialogue)
    meter = driver_of(settings.kind)(settings)
    assert meter.attach(link)
    return meter, link


def accepted(*commands, end=b"\n"):
    """Follow each command with the error query, which finds nothing."""
    nothing = (b":SYST:ERR?" + end, b'0,"No error"' + end)
    return [step for command in commands for step in ((command + end, b""), nothing)]


KEITHLEY_2450 = [
    (b"\n:ABOR\n", b""),
    (b"*IDN?\n", b"KEITHLEY INSTRUMENTS,MODEL 2450,04089762,1.6.3d\n"),
    (b":SYST:ERR?\n", b'-113,"Undefined header"\n'),  # left by its last user
    (b":SYST:ERR?\n", b'0,"No error"\n'),
    *accepted(b"*RST", b":SOUR:FUNC VOLT", b':SENS:FUNC "CURR"', b":SOUR:VOLT:ILIM 0.1"),
    *accepted(b":SENS:CURR:RANG 0.1", b":SENS:CURR:NPLC 1", b":SENS:CURR:AZER OFF"),
    *accepted(b":SOUR:VOLT:READ:BACK OFF", b":SOUR:VOLT:DEL 0"),
]


def test_a_refused_level_keeps_the_supply_off():
    refusal = [(b":SOUR:VOLT 1.8\n", b""), (b":SYST:ERR?\n", b'-222,"Data out of range"\n')]
    with pytest.raises(BenchError, match=r"SOUR:VOLT 1\.8 \(-222"):
        attached(KEITHLEY_2450 + refusal, kind="keithley-2450", voltage="1.8 V", powers_board=True)
