"""Runs or resumes a study in its folder."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from dse.judging.budget import Overrides
from dse.judging.verdict import require_figures
from dse.report import write_report
from dse.results.plan import Plan, Record
from dse.search.builds import build_finalists
from dse.search.options import SearchOptions
from dse.space import MAX_LISTED
from dse.store import files
from dse.store.arrays import save_arrays
from dse.store.folder import ARRAYS_FILE, PLAN, PLAN_FILE, Run, load_plan
from dse.study.file import Study
from dse.study.setup import Setup, set_up
from power.errors import InputError

REPORT_FILE = "report.html"


class Progress(Protocol):
    def say(self, line: str) -> None:
        """A remark on the way."""

    def update(self, run: Run) -> None:
        """The run so far, after each evaluation."""


def run_study(study: Study, options: SearchOptions, progress: Progress) -> Run:
    folder = options.out or Path("runs") / study.name
    earlier = _earlier_plan(folder)
    setup = set_up(study, progress.say)
    workload = setup.workload(earlier)
    target = setup.target(workload, folder / "work", options.seed)
    plan = setup.plan(workload, target, folder)
    if earlier and earlier.source != plan.source and earlier.conditions != plan.conditions:
        raise InputError(
            f"{folder}: holds the run of another study, {earlier.source}; give another --out"
        )
    if setup.is_physical or options.trials or setup.space.bound > MAX_LISTED:
        from dse.search.sampled import run_sampled  # Optuna takes most of a second to import.

        run = run_sampled(
            setup, setup.problem(plan, target), plan, earlier, folder, options, progress
        )
    else:
        run = _cover(setup, plan, folder)
    _place_winner(run)
    # A table keeps the period at which it was measured, whatever the study asks for.
    run = run.under(Overrides(period=study.workload.period))
    write_report(run, folder / REPORT_FILE)
    return run


def _earlier_plan(folder: Path) -> Plan | None:
    if folder.is_file():
        raise InputError(f"{folder}: is a file; give a folder for --out")
    others = folder.is_dir() and any(not path.name.startswith(".") for path in folder.iterdir())
    if (folder / PLAN_FILE).is_file():
        return load_plan(folder)
    if others:
        raise InputError(f"{folder}: has files but is no run; give a new or empty folder for --out")
    return None


def _cover(setup: Setup, plan: Plan, folder: Path) -> Run:
    """Evaluate every configuration at once."""
    rows = setup.rows
    results = (
        rows.results if rows else setup.estimate(plan.workload).evaluate_all(setup.space.listed)
    )
    budget = Run(folder, plan, results).budget
    checkable = tuple(limit for limit in budget.limits if rows or limit.figure != "sqnr")
    require_figures(results, replace(budget, limits=checkable))
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / PLAN_FILE).is_file():
        files.save(folder / PLAN_FILE, PLAN, plan)
    builds: list[Record] = []
    if not rows:
        results, builds = build_finalists(setup, plan.workload, budget, results, folder)
    save_arrays(folder / ARRAYS_FILE, plan.series, results, builds)
    files.save(folder / PLAN_FILE, PLAN, plan)
    return Run(folder, plan, results, builds)


def _place_winner(run: Run) -> None:
    """Put the winner's compiled model where it is easy to find, and no earlier winner's."""
    best = run.verdict.best
    model = None if best is None else run.result(best).files.get("model")
    for suffix in (".pte", ".tflite"):
        (run.folder / f"winner{suffix}").unlink(missing_ok=True)
    if model and (source := run.folder / model).is_file():
        with (
            source.open("rb") as file,
            files.replacing(run.folder / f"winner{source.suffix}") as copy,
        ):
            shutil.copyfileobj(file, copy)
