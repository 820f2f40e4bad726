"""Runs or resumes a study in its folder."""

from pathlib import Path

from dse.judging.budget import Overrides
from dse.results.plan import Plan
from dse.results.run import Run
from dse.search.cover import cover
from dse.search.options import Progress, SearchOptions
from dse.space import MAX_LISTED
from dse.store import files
from dse.store.folder import PLAN_FILE, load_plan
from dse.study.file import Study
from dse.study.planning import plan_of, workload_of
from dse.study.setup import set_up
from power.errors import InputError


def run_study(study: Study, options: SearchOptions, progress: Progress) -> Run:
    folder = options.out or Path("runs") / study.name
    earlier = _earlier_plan(folder)
    setup = set_up(study, progress.say)
    target = setup.target(workload_of(setup, earlier), folder / "work", options.seed)
    plan = plan_of(setup, target, folder, earlier)
    if earlier and earlier.source != plan.source and earlier.series != plan.series:
        raise InputError(
            f"{folder}: holds the run of another study, {earlier.source}; give another --out"
        )
    if study.kind.measures or options.trials or setup.space.bound > MAX_LISTED:
        from dse.search.sampled import run_sampled  # Optuna takes most of a second to import.

        run = run_sampled(setup, target, plan, earlier, folder, options, progress)
    else:
        run = cover(target, setup.space, plan, folder)
    run = run.under(Overrides())
    _place_winner(run)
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


def _place_winner(run: Run) -> None:
    """Put the winner's compiled model where it is easy to find, and no earlier winner's."""
    for suffix in (".pte", ".tflite"):
        (run.folder / f"winner{suffix}").unlink(missing_ok=True)
    if source := run.winner_file:
        files.copy(source, run.folder / f"winner{source.suffix}")
