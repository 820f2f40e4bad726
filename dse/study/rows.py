"""A table as a space and as a target: its rows are the only configurations."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from targets.knobs import Batch, Config, Knob, Mask, Value
from targets.result import Result, Results
from targets.target import Target

if TYPE_CHECKING:
    from targets.table import Table


class RowTarget(Target):
    """Shows a row's results only when it is asked for that row."""

    def __init__(self, table: "Table", results: Results, offered: tuple[Knob, ...]) -> None:
        self.table, self.results, self.offered = table, results, offered

    def conditions(self) -> Mapping[str, str]:
        return {"table": self.table.digest}

    def evaluate(self, config: Config, folder: Path, *, thorough: bool = False) -> Result:
        return self.results.result(int(np.argmax(self.results.batch.matches(config))))


def within(batch: Batch, stated: Mapping[str, Knob]) -> Mask:
    """The rows that the study's [space] admits. A number need only lie between its ends."""
    kept = np.ones(len(batch), dtype=bool)
    for name, knob in stated.items():

        def admits(value: Value, knob: Knob = knob) -> bool:
            if knob.is_numeric and not isinstance(value, str):
                return float(knob.values[0]) <= value <= float(knob.values[-1])
            return value in knob.values

        kept &= batch.lookup(name, admits)
    return kept


def offered_beside(
    knobs: tuple[Knob, ...], of_device: Mapping[str, Knob], stated: Mapping[str, Knob]
) -> tuple[Knob, ...]:
    """The table's knobs with the values that the study states, or else adding the device's."""
    offered = []
    for knob in knobs:
        more = of_device.get(knob.name, knob).values
        both = Knob(knob.name, tuple(dict.fromkeys((*knob.values, *more))))
        offered.append(stated.get(knob.name) or both.in_order())
    return tuple(offered)
