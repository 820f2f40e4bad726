"""Where a figure comes from."""

from collections.abc import Iterable
from typing import Literal, get_args

Provenance = Literal["measured", "imported", "simulated", "estimated"]
PROVENANCES: tuple[Provenance, ...] = get_args(Provenance)
"""The strongest comes first."""


def weakest(provenances: Iterable[Provenance]) -> Provenance:
    return max(provenances, key=PROVENANCES.index)
