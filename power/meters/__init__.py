"""Power meters: one driver for each kind, behind the interface of `Meter`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from power.meters.kinds import driver_of, meter_kinds
from power.meters.meter import Meter
from power.meters.settings import MeterSettings

__all__ = ["driver_of", "meter_kinds", "open_meter"]


@contextlib.contextmanager
def open_meter(settings: MeterSettings, folder: Path = Path()) -> Iterator[Meter]:
    """Open a meter for any number of captures. Its command, if it has one, runs in `folder`."""
    with contextlib.ExitStack() as stack:
        if settings.port == "sim":
            from power.simulators import serve

            server = stack.enter_context(serve(settings.kind, supply=settings.voltage))
            settings = settings.simulated_at(server.url)
        meter = driver_of(settings.kind)(settings, folder)
        stack.callback(meter.close)
        meter.open()
        yield meter
