"""A board on a serial port, with or without a meter."""

from typing import TYPE_CHECKING

from power.imports import lazy_exports

if TYPE_CHECKING:
    from targets.bench.bench import Bench
    from targets.bench.settings import BenchSettings

__all__ = ["Bench", "BenchSettings"]
__getattr__ = lazy_exports(
    {"Bench": "targets.bench.bench", "BenchSettings": "targets.bench.settings"}
)
