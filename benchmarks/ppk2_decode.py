"""Decodes one PPK2 stream with our decoder and with ppk2lab, and compares speed and values."""

import time

import numpy as np
from ppk2lab.calibration import Calibration, SpikeFilter
from ppk2lab.protocol.metadata import parse_metadata as their_metadata
from ppk2lab.protocol.samples import SampleBlock, SampleStreamParser

from power.meters.ppk2_decoder import Decoder, calibration_table, parse_metadata
from power.ppk2_ratings import RATE
from power.simulators import Faults, pulses
from power.simulators.ppk2 import Ppk2

SAMPLES = 2_000_000
BLOCK_BYTES = 1 << 18
"""What the driver hands its decoder at a time."""
METER = Ppk2(pulses(), 1.0, Faults(), 0)


def ours(blocks: list[bytes], filtered: bool) -> np.ndarray:
    table = calibration_table(parse_metadata(METER.metadata()), METER.voltage)
    decoder = Decoder(table, spike_filter=filtered)
    parts = [decoder.feed(block, final=block is blocks[-1]).current for block in blocks]
    return np.concatenate(parts)


def theirs(blocks: list[bytes], filtered: bool) -> list[float]:
    calibration = Calibration.from_metadata(their_metadata(METER.metadata().decode()))
    parser, spikes, found = SampleStreamParser(), SpikeFilter(), []
    for event in (event for block in blocks for event in parser.feed(block)):
        if isinstance(event, SampleBlock):
            values = calibration.convert_block(event)
            found += spikes.apply(values, event.ranges) if filtered else values
    return found


def cut(data: bytes) -> list[bytes]:
    return [data[n : n + BLOCK_BYTES] for n in range(0, len(data), BLOCK_BYTES)]


def main() -> None:
    numbers = np.arange(SAMPLES)
    clean = METER.encode(numbers, *pulses()(numbers / RATE))
    # A byte is lost in every second, so both must realign twenty times.
    damaged = cut(np.delete(np.frombuffer(clean, np.uint8), numbers[RATE::RATE] * 4).tobytes())
    rates = {}
    for name, decode in (("mcu-dse", ours), ("ppk2lab", theirs)):
        seconds = []
        for _ in range(3):
            began = time.process_time()
            decode(damaged, True)
            seconds.append(time.process_time() - began)
        rates[name] = SAMPLES / min(seconds)
        print(f"{name}: {rates[name] / 1e6:.2f} million samples a CPU second")
    print(f"ratio: {rates['mcu-dse'] / rates['ppk2lab']:.1f}")
    apart = np.abs(ours(cut(clean), False) * 1e6 / theirs(cut(clean), False) - 1).max()
    print(f"without filters, the largest relative difference is {apart:.1e}")


if __name__ == "__main__":
    main()
