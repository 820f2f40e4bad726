"""A run: the folder that holds a study's trials, and everything that is derived from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from dse.judging.budget import Budget, Overrides
from dse.judging.verdict import Verdict, judge, require_figures
from dse.results.period import at_period
from dse.results.plan import Plan, Record
from dse.results.repeats import merge
from dse.space import Space
from dse.store import files
from dse.store.arrays import load_arrays
from power.errors import InputError
from targets.device import Device, parse_device
from targets.estimate.estimate import Estimate
from targets.knobs import Batch, Config
from targets.result import Result, Results

PLAN_FILE, ARRAYS_FILE, DATABASE_FILE, COPY_FILE = (
    "run.json", "results.npz", "trials.db", "records.json"
)  # fmt: skip
PLAN = TypeAdapter(Plan)
RECORDS = TypeAdapter(dict[str, list[Record]])


@dataclass(frozen=True, eq=False)
class Run:
    folder: Path
    plan: Plan
    results: Results
    """A row for each trial. A trial that was repeated has the figures of the repeats."""
    records: Sequence[Record] = ()
    """Every evaluation, in order. Of a run that was covered whole, only the builds."""

    @classmethod
    def of_records(cls, folder: Path, plan: Plan, records: Sequence[Record]) -> "Run":
        """Records outside the plan's space stay stored, but take no part."""
        space = Space(plan.knobs, plan.rules)
        inside = [record for record in records if record.config in space]
        trials = merge(inside)
        batch = Batch.of([config for config, _ in trials], plan.knobs)
        return cls(folder, plan, Results.of(batch, [result for _, result in trials]), inside)

    @cached_property
    def device(self) -> Device | None:
        text = self.plan.profile
        return parse_device(text, str(self.folder / PLAN_FILE)) if text else None

    @cached_property
    def estimate(self) -> Estimate | None:
        plan = self.plan
        if self.device is None or plan.costs is None:
            return None
        return Estimate(self.device, plan.costs, plan.workload, plan.knobs)

    @property
    def budget(self) -> Budget:
        """The plan's budget, and the period as a limit where that is tighter."""
        plan = self.plan
        binds = plan.period_binds and "latency" in self.results.columns
        return plan.budget.within_period(plan.workload.period if binds else None)

    @cached_property
    def verdict(self) -> Verdict:
        return judge(self.results, self.budget)

    def records_of(self, config: Config) -> list[Record]:
        return [record for record in self.records if record.config == config]

    def result(self, row: int) -> Result:
        """A trial in full: with its warnings, its files, and its frame's parts where known.

        Its files are relative to the run folder.
        """
        config = self.results.batch.config(row)
        result = self.results.result(row)
        records = self.records_of(config)
        figures = dict(result.figures)
        if self.plan.kind == "estimate" and self.estimate and figures:
            source = records[-1].result if records else self.estimate.explain(config)
            parts = [name for name in source.figures if name.startswith(("time.", "energy."))]
            figures |= {name: source.figures[name] for name in parts}
        return Result(
            figures,
            result.failure,
            tuple(dict.fromkeys(text for record in records for text in record.result.warnings)),
            {
                role: f"{record.folder}/{name}"
                for record in records
                for role, name in record.result.files.items()
            },
        )

    def assumed(self, row: int) -> list[str]:
        """The assumed device figures on which a trial's figures rest."""
        if self.plan.kind != "estimate" or self.estimate is None:
            return []
        return self.estimate.assumed(self.results.batch.config(row))

    def under(self, overrides: Overrides) -> "Run":
        """The same trials under another budget or period."""
        plan = replace(self.plan, budget=self.plan.budget.updated(overrides.budget))
        if plan.ending and set(plan.budget.limits) != set(self.plan.budget.limits):
            plan = replace(plan, ending="They were chosen for another budget; dse run finds more.")
        run = replace(self, plan=plan)
        old, new = plan.workload.period, overrides.period
        if new is not None and (old is None or not np.isclose(old, new, rtol=1e-9, atol=0)):
            workload = replace(plan.workload, period=new)
            plan = replace(plan, workload=workload, period_binds=True)
            run = replace(run, plan=plan, results=at_period(self.results, old, new))
            if plan.kind == "estimate" and run.estimate:
                run = replace(run, results=run._estimated_again(run.estimate))
        require_figures(run.results, run.budget)
        return run

    def _estimated_again(self, estimate: Estimate) -> Results:
        """Physics knows what arithmetic does not: whether a sleep mode still fits the gap."""
        batch = self.results.batch
        fresh = estimate.evaluate_all(batch).columns
        built = np.zeros(len(batch), dtype=bool)
        for record in self.records:
            built |= batch.matches(record.config) & (record.role == "build")
        columns = dict(self.results.columns)
        for name in ("average_power", "sleep_power"):
            columns[name] = fresh[name].patched(built | ~self.results.ok, columns[name])
        return replace(self.results, columns=columns)


def load_plan(folder: Path) -> Plan:
    if not (folder / PLAN_FILE).is_file():
        problem = "not a run" if folder.exists() else "no such folder"
        raise InputError(f"{folder}: {problem}; give the folder that dse run wrote, like runs/NAME")
    return files.load(folder / PLAN_FILE, PLAN)


def load_copy(folder: Path) -> dict[str, list[Record]]:
    """This folder's copy of a shared database's records, by series."""
    return files.load(folder / COPY_FILE, RECORDS) if (folder / COPY_FILE).is_file() else {}


def load_run(folder: Path) -> Run:
    plan = load_plan(folder)
    if plan.storage == "arrays":
        return Run(folder, plan, *load_arrays(folder / ARRAYS_FILE, plan.series))
    if plan.storage == "shared":
        return Run.of_records(folder, plan, load_copy(folder).get(plan.series, []))
    from dse.store.database import read_records  # Optuna takes most of a second to import.

    return Run.of_records(folder, plan, read_records(folder / DATABASE_FILE, plan.series))
