"""Serves a simulated board, its debug probe and meters on loopback ports."""

import itertools
import json
import signal
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from power.child import Channel
from power.simulators import Endpoint, Faults, Server, serve
from power.simulators.simulator import Pins
from targets.knobs import Floats, Knob
from targets.sim.chip import Chip
from targets.sim.firmware import FIRMWARES, Firmware
from targets.sim.truth import Silicon


@dataclass(frozen=True)
class Specimen:
    silicon: Silicon
    knobs: tuple[Knob, ...]
    firmware: str = "agent"
    seed: int = 0


@dataclass(frozen=True)
class Tap:
    """A meter, and the rail that it is in."""

    kind: str
    volts: float
    share: float = 1.0
    """The rail carries this much of the board's power."""
    has_marker: bool = True


class _Probe(Endpoint):
    def __init__(self, firmware: Firmware) -> None:
        self._firmware, self._request = firmware, b""

    def disconnect(self) -> None:
        self._request = b""

    def receive(self, data: bytes, now: float) -> bytes:
        self._request += data
        if not data.endswith(b"\n"):
            return b""
        try:
            verb, *settings = map(str, json.loads(self._request))
        except (ValueError, TypeError):
            verb, settings = "", []
        if verb not in ("flash", "reset"):
            return b"say flash or reset\n"
        chip = self._firmware.chip
        self._firmware.restart(now)
        for name, _, value in (setting.partition("=") for setting in settings):
            if not (chip.knows(name) and chip.set(name, value)):
                return f"the board cannot run with {name}={value}\n".encode()
        chip.image = dict(chip.config)
        chip.rest(now)
        return b"ok\n"


@contextmanager
def serve_bench(
    specimen: Specimen,
    meters: Mapping[str, Tap],
    first_port: int = 0,
    faults: Faults | None = None,
) -> Iterator[dict[str, str]]:
    """Give the URLs of `board`, `probe` and each meter. The ports count up, if given."""
    chip = Chip(specimen.silicon, specimen.knobs, specimen.seed)
    firmware = FIRMWARES[specimen.firmware](chip)
    firmware.restart(time.perf_counter())
    ports = itertools.count(first_port, 1 if first_port else 0)

    def load(tap: Tap, times: Floats) -> tuple[Floats, Pins]:
        watts, pins = chip.draw(times)
        return watts * tap.share / tap.volts, pins * tap.has_marker

    with ExitStack() as stack:
        urls = {"board": stack.enter_context(Server(firmware, next(ports))).url}
        urls["probe"] = stack.enter_context(Server(_Probe(firmware), next(ports))).url
        gain = 1 + specimen.silicon.settings.gain_error
        for name, tap in meters.items():
            server = serve(
                tap.kind,
                partial(load, tap),
                gain=gain,
                faults=faults,
                seed=specimen.seed,
                supply=tap.volts,
                port=next(ports),
            )
            urls[name] = stack.enter_context(server).url
            chip.meters.append(server.simulator)
        yield urls


def main(parent: Channel) -> None:
    """Serve the specimen and taps that the parent sends, until it ends this process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the host still has a meter to stop
    with serve_bench(*parent.receive()) as urls:
        parent.send(urls)
        parent.receive()
