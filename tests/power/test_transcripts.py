"""Each driver against a literal dialogue, which owes nothing to our simulators.

Each test names the maker's document that its dialogue was typed from, and what that leaves open.
"""

import time

import numpy as np
import pytest

from power import BenchError, MeasurementError, MeterSettings
from power.meters import driver_of, powershield, ppk2
from power.meters.link import Link


class Transcript(Link):
    """It expects exactly these commands in this order, and gives each one's reply.

    A reply that is a function is a stream. It gives the nth piece, of which one falls due every
    `step` seconds until the next command. A first command of None is no command.
    """

    def __init__(self, dialogue, step):
        super().__init__("transcript")
        self.dialogue, self.replies, self.farewell = list(dialogue), [], ()
        self.step, self.stream = step, None
        if self.dialogue[0][0] is None:
            self.write(None)

    def write(self, data):
        assert self.dialogue, f"{data} comes after the end"
        command, *replies = self.dialogue.pop(0)
        assert data == command
        self.stream, self.began, self.count = None, time.perf_counter(), 0
        for reply in replies:
            if callable(reply):
                self.stream = reply
            elif reply:
                self.replies.append(reply)

    def write_at_end(self, *commands):
        self.farewell = commands

    def receive(self, timeout):
        if self.replies:
            return [(time.perf_counter(), self.replies.pop(0))]
        if self.stream is None:
            time.sleep(min(timeout, 0.002))
            return []
        self.count += 1
        due = self.began + self.count * self.step
        time.sleep(max(due - time.perf_counter(), 0))
        return [(due, self.stream(self.count - 1))]

    def close(self):
        pass


@pytest.fixture(autouse=True)
def _no_settling(monkeypatch):
    monkeypatch.setattr(powershield, "_CALIBRATION_S", 0)
    monkeypatch.setattr(ppk2, "_REGULATION_S", 0)


def attached(dialogue, step=0.01, **given):
    settings, link = MeterSettings(**given), Transcript(dialogue, step)
    meter = driver_of(settings.kind)(settings)
    assert meter.attach(link)
    return meter, link


SOURCE = {"voltage": "3.3 V", "powers_board": True}


def metadata(millivolts, mode):
    """Constants that are absent take the defaults of Nordic's app: R4 is 0.043 ohm."""
    return b"Calibrated: 0\nGS4: 0.08\nO4: 96.0\nVDD: %d\nHW: 46575\nmode: %d\nEND\n" % (
        millivolts,
        mode,
    )


def ppk2_dialogue(code):
    def words(piece):
        counters = np.arange(1000 * piece, 1000 * (piece + 1)) % 64
        return (code | 4 << 14 | 1 << 17 | counters << 18 | 1 << 24).astype("<u4").tobytes()

    return [
        (b"\x07",),
        (b"\x19", metadata(5000, 1)),
        (b"\x0c\x00",),
        (b"\x11\x02",),
        (b"\x0d\x0c\xe4",),
        (b"\x19", metadata(5000, 2)),  # it was still regulating, and ignored the new voltage
        (b"\x0d\x0c\xe4",),
        (b"\x19", metadata(3300, 2)),
        (b"\x0c\x01",),
        (b"\x19", metadata(3300, 2)),
        (b"\x06", words),
        (b"\x07",),
    ]


def test_ppk2():
    """This follows src/constants.ts and src/device/ of Nordic's pc-nrfconnect-ppk 4.4.0."""
    meter, link = attached(ppk2_dialogue(524), kind="ppk2", marker="D0", **SOURCE)
    trace = meter.capture(0.05)
    ungained = (4 * 524 - 96) * 1.8 / 163840 / 0.043
    assert trace.current == pytest.approx([0.08 * ungained**2 + ungained] * 5000)
    assert trace.marker.all()
    assert (link.dialogue, link.farewell) == ([], (b"\x07", b"\x0c\x00"))


def test_a_ppk2_saturates_at_code_2047():
    meter, _ = attached(ppk2_dialogue(2047), kind="ppk2", **SOURCE)
    with pytest.raises(MeasurementError, match="over range"):
        meter.capture(0.05)


def test_a_ppk2_gets_time_to_regulate_before_the_board_is_switched_on(monkeypatch):
    monkeypatch.undo()
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    attached(ppk2_dialogue(524), kind="ppk2", **SOURCE)
    assert sum(wait > 1.1 for wait in waits) == 2


def acknowledged(*commands, prompt=b"\r\nPowerShield > "):
    return [(word + b"\r\n", prompt + b"ack " + word + b"\r\n\r\n") for word in commands]


def powershield_dialogue(encoding, rate, stream, ending):
    return [
        (b"\r\nstop\r\n",),
        *acknowledged(b"htc"),
        (b"powershield\r\n", b"\r\nPowerShield > ack powershield 540619864-1110659081\r\n\r\n"),
        *acknowledged(b"status", b"pwr off", b"volt 3300m", b"acqmode dyn", b"funcmode optim"),
        *acknowledged(b"output current", b"trigdelay 0", b"pwrend on", b"format " + encoding),
        *acknowledged(b"freq " + rate, b"acqtime inf", b"trigsrc sw", b"pwr on"),
        (*acknowledged(b"start")[0], stream),
        (b"stop\r\n", ending + b"\r\nsummary beg\r\n0008-10\r\n2041-09\r\nsummary end\r\n"),
    ]


def test_powershield_in_binary():
    """This follows ST's UM2269 rev. 6: the commands of section 4.5, and the stream of table 47."""

    def stream(n):
        stamp = b"\xf0\xf3" + (10 * n).to_bytes(4, "big") + b"\x00\xff\xff"
        return stamp + bytes.fromhex("5EB1 5C27") * 500

    dialogue = powershield_dialogue(b"bin_hexa", b"100k", stream, b"\xf0\xf4\xff\xff")
    meter, link = attached(dialogue, kind="powershield", **SOURCE)
    assert meter.capture(0.02).current == pytest.approx([0xEB1 / 16**5, 0xC27 / 16**5] * 1000)
    assert (link.dialogue, link.farewell[1:]) == ([], (b"pwr off\r\n", b"hrc\r\n"))


def test_powershield_in_ascii():
    """This follows table 49 of UM2269, whose stream starts without a time stamp."""

    def stream(n):
        return b"1958-09\r\n2041-09\r\n" * 500 + b"Timestamp: 000s %03dms, buff 00%%\r\n" % (
            200 * n
        )

    dialogue = powershield_dialogue(b"ascii_dec", b"5k", stream, b"end")
    meter, _ = attached(dialogue, 0.2, kind="powershield", options={"encoding": "ascii"}, **SOURCE)
    assert meter.capture(0.2).current == pytest.approx([1.958e-6, 2.041e-6] * 500)


def test_stlink_v3pwr():
    """This follows stlinkpwr_cmd.py and wrapper.py of ST's x-cube-n6-ai-power-measurement.

    They send neither `output`, `pwrend` nor `status`, so here those are refused.
    """
    dialogue = [
        (b"\r\nstop\r\n",),
        (b"powershield\r\n", b"ack STLINK-V3PWR 002A00\r\n\r\n"),
        *acknowledged(b"power_monitor", prompt=b""),
        (b"output current\r\n", b"err output current\r\n\r\n"),
        (b"pwrend on\r\n", b"err pwrend on\r\n\r\n"),
        (b"status\r\n", b"err status\r\n\r\n"),
        *acknowledged(b"pwr off", b"volt 3300m", b"format bin_hex", b"freq 100000", prompt=b""),
        *acknowledged(b"trigdelay 0m", b"acqtime inf", b"trigsrc sw", b"pwr on", prompt=b""),
        (b"start\r\n", b"ack start\r\n\r\n", lambda n: b"\x31\x45" * 1000 + b"\xf0\xfa\xff\xff"),
        (b"stop\r\n", b"\xf0\xf4\xff\xff"),
    ]
    meter, link = attached(dialogue, kind="stlink-v3pwr", **SOURCE)
    assert meter.capture(0.02).current == pytest.approx([0x145 / 16**3] * 2000)
    assert (link.dialogue, link.farewell[1:]) == ([], (b"pwr off\r\n",))


def accepted(*commands, end=b"\n", nothing=b'0,"No error;0,0,0"'):
    """Follow each command with the error query, which finds nothing."""
    query = (b":SYST:ERR?" + end, nothing + end)
    return [step for command in commands for step in ((command + end,), query)]


def test_keithley_2400():
    """This follows table 9-2 and section 18 of Keithley's manual 2400S-900-01."""

    def taken(*commands):
        return accepted(*commands, end=b"\r", nothing=b'0,"No error"')

    dialogue = [
        (b"\r:ABOR\r:TRAC:FEED:CONT NEV\r",),
        (b"*IDN?\r", b"KEITHLEY INSTRUMENTS INC.,MODEL 2400,1234567,C30   Mar 17 2006/A02  /K/J\r"),
        (b":SYST:ERR?\r", b'0,"No error"\r'),
        *taken(b"*RST", b":SOUR:FUNC VOLT", b":SOUR:VOLT:MODE FIX", b":SOUR:DEL 0"),
        *taken(b":SENS:FUNC:CONC OFF", b':SENS:FUNC "CURR"', b":SENS:CURR:PROT 0.1"),
        *taken(b":SENS:CURR:RANG 0.1", b":SENS:CURR:NPLC 1", b":FORM:ELEM CURR,TIME"),
        *taken(b":TRAC:TST:FORM ABS", b":TRIG:COUN 2500"),
        *taken(b":SOUR:VOLT:RANG 3.3", b":SOUR:VOLT 3.3", b":OUTP ON"),
        *taken(
            b"*CLS\r:SYST:AZER:STAT ONCE\r:SYST:AZER:STAT OFF\r:TRAC:CLE\r:TRAC:POIN 2500\r"
            b":TRAC:FEED SENS\r:TRAC:FEED:CONT NEXT"
        ),
        (b":INIT\r",),
        (b":ABOR\r:TRAC:FEED:CONT NEV\r",),
        (b":TRAC:POIN:ACT?\r", b"2\r"),
        (b":TRAC:DATA?\r", b"+4.560000E-03,+0.000000E+00,+1.0", b"00206E-02,+2.050781E-02\r"),
    ]
    meter, link = attached(dialogue, kind="keithley-2400", **SOURCE)
    assert meter.capture(0.04).current == pytest.approx([4.56e-3, 10.00206e-3])
    assert (link.dialogue, link.farewell[-1]) == ([], b":OUTP OFF\r")


KEITHLEY_2450 = [
    (b"\n:ABOR\n",),
    (b"*IDN?\n", b"KEITHLEY INSTRUMENTS,MODEL 2450,01234567,1.6.3d\n"),
    (b":SYST:ERR?\n", b'-109,"Missing parameter;1;2015/05/06 12:57:04.484"\n'),  # an old one
    (b":SYST:ERR?\n", b'0,"No error;0,0,0"\n'),
    *accepted(b"*RST", b":SOUR:FUNC VOLT", b':SENS:FUNC "CURR"', b":SOUR:VOLT:ILIM 0.1"),
    *accepted(b":SENS:CURR:RANG 0.1", b":SENS:CURR:NPLC 1", b":SENS:CURR:AZER OFF"),
    *accepted(b":SOUR:VOLT:READ:BACK OFF", b":SOUR:VOLT:DEL 0"),
]


def test_keithley_2450():
    """This follows :TRACe:DATA? in Keithley's manual 2450-901-01.

    The replies have the form of the examples in 2461-901-01, the manual of its sibling.
    """
    dialogue = [
        *KEITHLEY_2450,
        *accepted(b":SOUR:VOLT 3.3", b":OUTP ON"),
        *accepted(
            b'*CLS\n:SENS:AZER:ONCE\n:TRAC:CLE "defbuffer1"\n:TRIG:LOAD "DurationLoop", 86400, 0'
        ),
        (b":INIT\n",),
        (b":ABOR\n",),
        (b':TRAC:ACT? "defbuffer1"\n', b"2\n"),
        (b':TRAC:DATA? 1, 2, "defbuffer1", REL, READ\n', b"0.000000,0.004560,0.020978,-0.000000\n"),
    ]
    meter, link = attached(dialogue, kind="keithley-2450", **SOURCE)
    assert meter.capture(0.04).current == pytest.approx([4.56e-3, 0])
    assert (link.dialogue, link.farewell[-1]) == ([], b":OUTP OFF\n")


def test_a_refused_level_keeps_the_supply_off():
    refusal = [(b":SOUR:VOLT 3.3\n",), (b":SYST:ERR?\n", b'-222,"Parameter data out of range"\n')]
    with pytest.raises(BenchError, match=r"SOUR:VOLT 3\.3 \(-222"):
        attached(KEITHLEY_2450 + refusal, kind="keithley-2450", **SOURCE)


def test_a_described_scpi_instrument():
    """This kind has no maker, and so no document. The dialogue is plain SCPI."""
    dialogue = [
        (b"\n",),
        (b"*IDN?\n", b"ACME,SUPPLY,1,1.0\r\n"),
        (b":SYST:ERR?\n", b'+0,"No error"\r\n'),
        *accepted(b":INST:NSEL 1", nothing=b'+0,"No error"'),
        *[(b":MEAS:ALL?\n", b"2.0000,0.0500,0.100\r\n")] * 10_000,
    ]
    options = {"setup": [":INST:NSEL 1"], "fetch": ":MEAS:ALL?"}
    options["fields"] = ["voltage", "current", "ignore"]
    meter, _ = attached(dialogue, kind="scpi", options=options)
    assert meter.capture(0.02).power == pytest.approx(0.1)
    meter.close()


def test_currentranger():
    """This follows loop() in LowPowerLab's CurrentRanger_R3.ino 1.1.6."""

    def exponents(n):
        return b"123.45e-6\r\n"

    dialogue = [
        (b"U", b"USB_LOGGING_DISABLED\r\n"),
        (b"u", b"USB_LOGGING_ENABLED\r\n", lambda n: b"0.12\r\n"),
        (b"f", b"LOGGING_FORMAT_ADC\r\n", lambda n: b"306\r\n"),
        (b"f", b"LOGGING_FORMAT_EXPONENT\r\n", exponents),
        (b"U", b"USB_LOGGING_ENABLED\r\n", exponents),
    ]
    meter, link = attached(dialogue, 0.001, kind="currentranger", voltage="3.3 V")
    assert meter.capture(0.05).current == pytest.approx(123.45e-6)
    assert (link.dialogue, link.farewell) == ([], (b"u",))


@pytest.mark.parametrize(
    "printed",
    [
        "Bus Voltage:   3.30 V|Shunt Voltage: 1.25 mV|Load Voltage:  3.30 V|"
        "Current:       12.50 mA|Power:         42.00 mW||",
        "Current: 12.50 mA|Bus Voltage: 3300.00 mV|Shunt Voltage: 0.19 mV|Power: 41.20 mW|"
        "Energy: 0.52 J|Charge: 0.16 C|Temperature: 24.50 *C||",
        "Shunt Voltage [mV]: 1.25|Bus Voltage [V]: 3.30|Load Voltage [V]: 3.30|"
        "Current[mA]: 12.50|Bus Power [mW]: 41.25|Values OK - no overflow||",
    ],
)
def test_ina_sketches(printed):
    """These follow the examples getcurrent of Adafruit_INA219, ina228_test of Adafruit_INA228 and
    Continuous of INA226_WE. TI, which makes the chips, defines no text for them.
    """
    banner = b"Hello!\r\nFound INA228 chip\r\nAveraging counts: 16\r\n"
    dialogue = [(None, banner, lambda n: printed.replace("|", "\r\n").encode())]
    meter, _ = attached(dialogue, 0.001, kind="lines")
    trace = meter.capture(0.05)
    assert (trace.power, trace.warnings) == (pytest.approx(3.3 * 12.5e-3), ())
