"""From a study to the things that a run needs: its space, its costs and its target."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import numpy as np

from dse.judging.budget import POWERS
from dse.results.plan import Plan
from dse.sampler.problem import Problem
from dse.space import Space
from dse.study.file import Study
from dse.study.knobs import KnobReader
from dse.study.rows import RowTarget, offered_beside, within
from power.digests import digest
from power.errors import InputError, choices_hint
from power.quantities import show
from targets.costs import Costs
from targets.estimate.estimate import Estimate
from targets.knobs import is_own
from targets.model import Model
from targets.models import ModelSettings, load_model
from targets.target import Context, Target
from targets.tomlfile import parse_toml
from targets.workload import Workload


@dataclass(frozen=True, eq=False)
class Setup:
    study: Study
    space: Space
    model: Model | None = None
    costs: Costs | None = None
    rows: RowTarget | None = None
    """The table, in a study of one."""
    notes: tuple[str, ...] = ()

    @property
    def is_physical(self) -> bool:
        """Whether trials are measurements, which scatter and drift."""
        return self.study.kind in ("bench", "command")

    @property
    def _idle(self) -> list[str]:
        """The user's own knobs on which no cost depends."""
        costs = self.costs or Costs((), ())
        named = costs.knob_names | {name for obstacle in costs.obstacles for name in obstacle.when}
        return [k.name for k in self.space.knobs if is_own(k.name) and k.name not in named]

    def workload(self, earlier: Plan | None = None) -> Workload:
        """The period is the stated one, or else the deadline that the run started with."""
        study = self.study
        stated = self.rows.table.period if self.rows else None
        started = earlier.workload.period if earlier and earlier.storage != "arrays" else None
        period = stated or study.workload.period or started or study.budget.ceiling("latency")
        return replace(study.workload, period=period)

    def estimate(self, workload: Workload, costs: Costs | None = None) -> Estimate:
        """Only for a study with a model."""
        costs = costs or self.costs
        assert self.study.device is not None and costs is not None
        return Estimate(self.study.device, costs, workload, self.space.knobs)

    def target(self, workload: Workload, work: Path, seed: int = 0) -> Target:
        study = self.study
        if self.rows:
            return self.rows
        if study.kind == "estimate":
            return self.estimate(workload)
        context = Context(
            study.path.parent, work, self.space.knobs, workload, study.device, self.model,
            self.costs, seed,
        )  # fmt: skip
        try:
            return _measuring(study, context)
        except InputError as error:
            raise _located(error, study) from None

    def problem(self, plan: Plan, target: Target) -> Problem:
        has_power = not self.is_physical or self.study.sections.get("meter") is not None
        expected = self.rows.results.columns if self.rows else ["average_power"] * has_power
        return Problem(
            self.space,
            plan.budget.within_period(plan.workload.period if plan.period_binds else None),
            plan.budget.objective(expected),
            self.study.search.aim,
            self.study.device,
            self.costs,
            plan.workload,
            target.build_knobs,
            target.image_seconds / max(target.trial_seconds, 1e-3),
        )

    def plan(self, workload: Workload, target: Target, folder: Path) -> Plan:
        study = self.study
        conditions = {"target": study.kind, **target.conditions()}
        if not self.rows:
            conditions |= _conditions_of(workload)
            conditions |= self.model.conditions() if self.model else {}
        notes = self.notes
        # A real board's figures depend on neither the profile nor the model's costs.
        if study.device and (study.kind == "estimate" or "target.sim" in conditions):
            conditions["device profile"] = digest(parse_toml(study.device.text, ""))
            who = "estimate" if study.kind == "estimate" else "simulated board"
            notes += tuple(f"The {who} knows no effect of the knob {name}." for name in self._idle)
        stated = study.workload.period or (self.rows and self.rows.table.period)
        return Plan(
            name=study.name,
            source=relative(study.path, folder),
            kind=study.kind,
            budget=study.budget,
            workload=workload,
            knobs=self.space.knobs,
            rules=self.space.rules,
            conditions=conditions,
            period_binds=not self.rows or bool(stated),
            profile=study.device.text if study.device else None,
            costs=self.costs,
            offered=self.rows.offered if self.rows else (),
            battery_j=study.battery_j,
            notes=notes,
            version=version("mcu-dse"),
        )


def relative(path: Path, folder: Path) -> str:
    try:
        return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    except ValueError:  # On another Windows drive.
        return path.resolve().as_posix()


def _located(error: InputError, study: Study) -> InputError:
    named = str(study.path) in str(error)
    return error if named else InputError(f"{study.path}: {error}")


def _conditions_of(workload: Workload) -> Mapping[str, str]:
    return {
        "period": show(workload.period, "time", 9) if workload.period else "back to back",
        "other work": show(workload.other_work, "cycles", 9),
        "always on": show(workload.always_on, "power", 9),
        "peak window": show(workload.peak_window, "time", 9),
    }


def _measuring(study: Study, context: Context) -> Target:
    from power.meters.settings import MeterSettings

    meter = study.section(MeterSettings, "meter")
    if study.kind == "bench":
        from targets.bench import Bench, BenchSettings

        return Bench(study.required(BenchSettings, "target"), meter, context)
    from targets.command import CommandSettings, CommandTarget

    return CommandTarget(study.required(CommandSettings, "target"), meter, context)


def set_up(study: Study, say: Callable[[str], None]) -> Setup:
    """Reads the model or the table. Compiling a model can take a minute; `say` tells of it."""
    where, written = str(study.path), study.sections.get("space") or {}
    powers = {study.budget.minimize, *(limit.figure for limit in study.budget.limits)} & {*POWERS}
    if powers and study.kind == "bench" and study.sections.get("meter") is None:
        raise InputError(
            f"{where}: budget: {min(map(str, powers))} needs a [meter]; add one, or drop that"
        )
    model = None
    if settings := study.section(ModelSettings, "model"):
        if study.device is None:
            raise InputError(f'{where}: a [model] needs a [device], like profile = "imxrt700"')
        model = load_model(settings, study.device, study.path.parent)
    elif study.kind == "estimate":
        raise InputError(f'{where}: an estimate needs a [model], like source = "model.tflite"')
    reader = KnobReader(where, study.device, model.knobs() if model else ())
    if study.kind == "table":
        return _of_table(study, reader, model, say)
    space = reader.space(written)
    if space.rules and not len(space.sample(np.random.default_rng(0), 10_000)):
        raise InputError(f"{where}: space.exclude: the rules leave no configuration; drop one")
    costs = model.costs(space.knobs) if model else None
    return Setup(study, space, model, costs, notes=costs.notes if costs else ())


def _of_table(
    study: Study, reader: KnobReader, model: Model | None, say: Callable[[str], None]
) -> Setup:
    from targets.table import TableSettings, read_table

    table = read_table(
        study.required(TableSettings, "target"),
        study.workload.period or study.budget.ceiling("latency"),
    )
    for line in table.readings:
        say(line)
    written = study.sections.get("space") or {}
    knobs = table.results.batch.knobs
    stated = reader.stated(written)
    for name in stated.keys() - {knob.name for knob in knobs}:
        hint = choices_hint(name, table.results.batch.names)
        raise InputError(f"{study.path}: space.{name}: the table has no such column; {hint}")
    offered = offered_beside(knobs, reader.offered, stated)
    rules = reader.rules(written, offered)
    kept = within(table.results.batch, stated) & Space(knobs, rules).legal(
        table.results.batch.codes
    )
    if not kept.any():
        raise InputError(f"{study.path}: space: no row of the table is in it; widen it")
    notes = () if kept.all() else (f"{(~kept).sum()} rows are outside the study's space.",)
    rows = RowTarget(table, table.results.take(kept), offered)
    costs = model.costs(offered) if model else None
    return Setup(study, Space(knobs, rules, rows.results.batch.codes), model, costs, rows, notes)
