"""A run under way, which takes in new records without working through the old ones again."""

from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np

from dse.results.history import histories, identity
from dse.results.plan import Plan, Record
from dse.results.run import Run
from targets.knobs import Batch
from targets.result import Results


class GrowingRun:
    def __init__(self, folder: Path, plan: Plan) -> None:
        self._folder, self._plan = folder, plan
        self._start_from([])

    def of(self, records: Sequence[Record]) -> Run:
        """Return what `Run.of_records` would, quickly if the last call's records come first."""
        count = len(self._records)
        new = list(records[count:])
        keys = {identity(record.config) for record in new}
        # Bad news that came before a configuration's trial gives it an earlier row.
        is_early = any(key in self._groups and key not in self._rows for key in keys)
        if is_early or records[:count] != self._records:
            self._start_from(list(records))
        elif new:
            self._add(new, [record for key in keys for record in self._groups.get(key, ())])
        return self._run

    def _start_from(self, records: list[Record]) -> None:
        self._records, self._run = records, Run.of_records(self._folder, self._plan, records)
        self._groups = {identity(own.config): list(own.records) for own in histories(records)}
        tried = dict.fromkeys(identity(record.config) for record in self._run.records)
        self._rows: dict[Hashable, int] = {key: row for row, key in enumerate(tried)}

    def _add(self, new: list[Record], earlier: list[Record]) -> None:
        """`earlier` are the other records of the same configurations."""
        old, folder, plan = self._run, self._folder, self._plan
        part = Run.of_records(folder, plan, [*earlier, *new])
        known = len(Run.of_records(folder, plan, earlier).records) if earlier else 0
        self._records += new
        for record in new:
            self._groups.setdefault(identity(record.config), []).append(record)
        keys = dict.fromkeys(identity(record.config) for record in part.records)
        rows = [self._rows.setdefault(key, len(self._rows)) for key in keys]
        order = np.arange(len(self._rows))
        order[rows] = len(old.results) + np.arange(len(rows))
        codes = np.concatenate([old.results.batch.codes, part.results.batch.codes])
        layers = [
            Results.stacked(Batch(plan.knobs, codes), pair).take(order)
            for pair in zip(old.layers, part.layers, strict=True)
        ]
        self._run = Run.of(folder, plan, layers, [*old.records, *part.records[known:]])
        self._run.found.update(old.found)
