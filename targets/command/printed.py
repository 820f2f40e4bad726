"""What one run of a benchmark says."""

from dataclasses import dataclass

from power.notice import Notice
from targets.trial.report import Report


@dataclass(frozen=True)
class Printed:
    report: Report
    busy: float | None = None
    """For how long inferences ran without a pause, if that is known."""
    alarms: tuple[Notice, ...] = ()
    """Bad news among its lines, and lines that were not read."""
    includes_wake: bool = False
