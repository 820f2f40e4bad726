"""A run that tries configurations one by one, alone or beside other workers."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from dse.results.period import at_period
from dse.results.plan import Plan, Record
from dse.sampler.problem import Problem
from dse.search.finalists import sign_off
from dse.search.options import SearchOptions
from dse.search.trials import Search
from dse.search.worker import Worker
from dse.store import files
from dse.store.address import Address
from dse.store.database import open_database
from dse.store.folder import COPY_FILE, DATABASE_FILE, PLAN, PLAN_FILE, RECORDS, Run, load_copy
from dse.study.setup import Setup
from power.digests import digest
from power.errors import InputError
from targets.knobs import Config
from targets.result import Result

if TYPE_CHECKING:
    from dse.search.runner import Progress

MAX_SEEDS = 1000


def run_sampled(
    setup: Setup,
    problem: Problem,
    plan: Plan,
    earlier: Plan | None,
    folder: Path,
    options: SearchOptions,
    progress: "Progress",
) -> Run:
    address = _address(folder, options)
    plan = replace(plan, storage="shared" if options.storage else "sqlite")
    seeds = list(_seeds(setup, plan, progress))
    if earlier and earlier.storage != "arrays" and earlier.conditions != plan.conditions:
        names = {*earlier.conditions, *plan.conditions}
        changed = sorted(n for n in names if earlier.conditions.get(n) != plan.conditions.get(n))
        progress.say(
            f"Changed since the last run: {', '.join(changed)}. "
            "Its trials stay stored, but are not used."
        )
    folder.mkdir(parents=True, exist_ok=True)
    if earlier is None:
        files.save(folder / PLAN_FILE, PLAN, plan)

    def on_record(records: list[Record]) -> None:
        if options.storage:
            files.save(folder / COPY_FILE, RECORDS, load_copy(folder) | {plan.series: records})
        progress.update(Run.of_records(folder, plan, records))

    with ExitStack() as stack:
        figures = list(dict.fromkeys(["latency", problem.objective]))
        database = stack.enter_context(open_database(address, plan, figures, options.bench))
        files.save(folder / PLAN_FILE, PLAN, plan)
        # Workers that share a folder must not share their images.
        work = folder / "work" / digest(database.bench)
        target = setup.target(plan.workload, work, options.seed)
        worker = Worker(setup, plan, folder, database, target, stack, on_record)
        for config, result in seeds:
            worker.import_row(config, result)
        plan = replace(plan, ending=Search(worker, problem, options).run())
        if setup.is_physical or (setup.model and not setup.rows):
            sign_off(worker)
        records = database.state().records
        on_record(records)
    run = Run.of_records(folder, plan, records)
    if outside := sum(r.role == "search" for r in records if r.config not in setup.space):
        progress.say(f"{outside} stored trials are outside the present space, and are not used.")
    files.save(folder / PLAN_FILE, PLAN, plan)
    return run


def _address(folder: Path, options: SearchOptions) -> Address:
    if not options.storage and (folder / COPY_FILE).exists():
        raise InputError(f"{folder}: its trials are in a shared database; give --storage again")
    if options.storage and (folder / DATABASE_FILE).exists():
        raise InputError(f"{folder}: keeps its own trials; drop --storage, or give another --out")
    if options.storage:
        return Address.parse(options.storage)
    return Address.of_file(folder / DATABASE_FILE)


def _seeds(setup: Setup, plan: Plan, progress: "Progress") -> Iterator[tuple[Config, Result]]:
    """The rows of the table that the search starts from, where they lie in the space."""
    path = setup.study.search.start_from
    if path is None:
        return
    from targets.table import TableSettings, read_table

    table = read_table(TableSettings(kind="table", path=path))
    for line in table.readings:
        progress.say(line)
    results = table.results
    if table.period and plan.workload.period and table.period != plan.workload.period:
        results = at_period(results, table.period, plan.workload.period)
    fixed = {knob.name: knob.values[0] for knob in setup.space.knobs if len(knob.values) == 1}
    where = f"{setup.study.path}: search.start_from"
    for name in {k.name for k in setup.space.knobs} - {*fixed, *results.batch.names}:
        raise InputError(f"{where}: {path} does not say what {name} was; add that column")
    for name in set(results.batch.names) - {knob.name for knob in setup.space.knobs}:
        raise InputError(f"{where}: {path} has the knob {name}; add it to [space]")
    if len(results) > MAX_SEEDS:
        raise InputError(f"{where}: {path} has over {MAX_SEEDS} rows; run it as a table instead")
    used = 0
    for row in range(len(results)):
        config = fixed | results.batch.config(row)
        if config in setup.space:
            used += 1
            yield setup.space.spelt(config), results.result(row)
    progress.say(f"{used} of the {len(results)} rows of {path} are in the space, and seed it.")
