"""The table of earlier measurements that a search starts from."""

from collections.abc import Callable, Iterator

import numpy as np

from dse.results.period import at_period
from dse.results.plan import Plan
from dse.study.corners import as_in_table
from dse.study.rows import completed
from dse.study.setup import Setup
from power.errors import InputError
from targets.knobs import Config
from targets.result import Result

MAX_SEEDS = 1000


def seeds_of(
    setup: Setup, plan: Plan, say: Callable[[str], None]
) -> Iterator[tuple[Config, Result]]:
    """Yield those of its rows that lie in the space."""
    path = setup.study.search.start_from
    if path is None:
        return
    from targets.table import TableSettings, read_table
    from targets.table.corners import by_corner

    table = read_table(TableSettings(kind="table", path=path), None, plan.workload.sample_rate)
    for line in table.readings:
        say(line)
    results = table.results
    if table.corners:
        columns = tuple(knob for knob in results.batch.knobs if knob.name in table.corners)
        stated = as_in_table(setup.study.corners, columns, str(setup.study.path))
        results = by_corner(results, table.corners, stated)[1][0]
        results = results.take(np.isfinite([c.value for c in results.columns.values()]).any(axis=0))
        say("Only its rows of the first corner are used.")
    if table.period and plan.workload.period and table.period != plan.workload.period:
        results = at_period(results, table.period, plan.workload.period, setup.study.device)
    [results], _ = completed(setup.study, [results], plan.workload.period)
    fixed = {knob.name: knob.values[0] for knob in setup.space.knobs if len(knob.values) == 1}
    where = f"{setup.study.path}: search.start_from"
    names = {knob.name for knob in setup.space.knobs}
    if lacking := names - {*fixed, *results.batch.names}:
        raise InputError(f"{where}: {path} does not say what {min(lacking)} was; add that column")
    if further := set(results.batch.names) - names:
        raise InputError(f"{where}: {path} has the knob {min(further)}; add it to [space]")
    if len(results) > MAX_SEEDS:
        raise InputError(f"{where}: {path} has over {MAX_SEEDS} rows; run it as a table instead")
    used = 0
    for row in range(len(results)):
        config = fixed | results.batch.config(row)
        if config in setup.space:
            used += 1
            yield setup.space.spelt(config), results.result(row)
    say(f"{used} of the {len(results)} rows of {path} are in the space, and seed it.")
