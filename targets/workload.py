"""The conditions under which a configuration is tried."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    """In SI. Without a period, frames run back to back."""

    period: float | None = None
    other_work: float = 0.0
    """CPU cycles in each frame, outside the model."""
    always_on: float = 0.0
    peak_window: float = 100e-6
