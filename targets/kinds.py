"""The kinds of target, and the traits by which the rest of the program tells them apart."""

from dataclasses import dataclass
from pkgutil import resolve_name

from targets.target import Target


@dataclass(frozen=True)
class Kind:
    name: str
    home: str
    """Where its Target is. That is imported only when a study needs it."""
    measures: bool = False
    """Its trials take time, scatter and drift, so they are searched and then signed off."""
    computes: bool = False
    """Its figures follow from the physics, so they can be worked out again for another period."""
    has_rows: bool = False
    """It brings its own space, and its figures were taken at a period that cannot be chosen."""
    runs_programs: bool = False
    """It runs under an operating system. Nothing sleeps, the worst inference is far from the mean,
    and the program may print its own power."""

    @property
    def target(self) -> type[Target]:
        found: type[Target] = resolve_name(self.home)
        return found


KINDS = {
    kind.name: kind
    for kind in (
        Kind("estimate", "targets.estimate.target:EstimateTarget", computes=True),
        Kind("table", "targets.table.target:TableTarget", has_rows=True),
        Kind("bench", "targets.bench.bench:Bench", measures=True),
        Kind("command", "targets.command.target:CommandTarget", measures=True, runs_programs=True),
    )
}
