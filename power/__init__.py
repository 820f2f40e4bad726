"""Watts from wires and files. What `__all__` does not list is private."""

from typing import TYPE_CHECKING

from power.errors import BenchError, Error, InputError, MeasurementError
from power.imports import lazy_exports

if TYPE_CHECKING:
    from power.analysis import Analysis, analyze
    from power.captures import read_capture
    from power.meters import open_meter
    from power.meters.meter import Meter
    from power.meters.settings import MeterSettings
    from power.trace import Capture, Trace

__all__ = [
    "Analysis",
    "BenchError",
    "Capture",
    "Error",
    "InputError",
    "MeasurementError",
    "Meter",
    "MeterSettings",
    "Trace",
    "analyze",
    "open_meter",
    "read_capture",
]

__getattr__ = lazy_exports(
    {
        "Analysis": "power.analysis",
        "Capture": "power.trace",
        "Meter": "power.meters.meter",
        "MeterSettings": "power.meters.settings",
        "Trace": "power.trace",
        "analyze": "power.analysis",
        "open_meter": "power.meters",
        "read_capture": "power.captures",
    }
)
