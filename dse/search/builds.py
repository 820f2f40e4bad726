"""Really building what would be recommended, since composed costs cannot show a wrong build."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from dse.judging.budget import Budget
from dse.judging.verdict import judge
from dse.results.plan import Record
from dse.study.setup import Setup
from power.digests import digest
from targets.knobs import CLOCKS, Config, Mask
from targets.result import Column, Figure, Result, Results
from targets.workload import Workload

MAX_BUILDS = 12
_RUN_TIME = (*CLOCKS, "sleep", "unused_domains", "overlap", "cpu_cores")


def built(setup: Setup, workload: Workload, config: Config, folder: Path) -> Result | None:
    """The estimate from compiling this very configuration. None if there is nothing to compile."""
    build = setup.model.build(config, folder) if setup.model else None
    if build is None:
        return None
    if build.failure:
        return Result(failure=build.failure, warnings=build.warnings)
    result = setup.estimate(workload, build.costs).explain(config)
    if result.failure:
        return result
    figures = dict(result.figures)
    if build.sqnr_db is not None:
        figures["sqnr"] = Figure.exact(build.sqnr_db, "estimated")
    files = {"model": build.file.relative_to(folder).as_posix()} if build.file else {}
    return Result(figures, None, build.warnings, files)


def build_finalists(
    setup: Setup, workload: Workload, budget: Budget, results: Results, run: Path
) -> tuple[Results, list[Record]]:
    """Build the winner and take the build's figures, until the winner is one that was built."""
    records: list[Record] = []
    done: set[int] = set()
    while len(done) < MAX_BUILDS:
        row = judge(_hoping(results, budget), budget).best
        if row is None or row in done:
            break
        config = results.batch.config(row)
        folder = f"builds/{digest(dict(config))}"
        result = built(setup, workload, config, run / folder)
        if result is None:
            break
        done.add(row)
        records.append(Record(config, result, "build", folder=folder))
        same_file = results.batch.matches({k: v for k, v in config.items() if k not in _RUN_TIME})
        results = _amended(results, row, same_file & results.ok, result)
    return results, records


def _hoping(results: Results, budget: Budget) -> Results:
    """What has not been built yet may turn out accurate enough."""
    if not any(limit.figure == "sqnr" for limit in budget.limits):
        return results
    hoped = Column.of(np.nan_to_num(results.values("sqnr"), nan=1e9), "estimated")
    return replace(results, columns={**results.columns, "sqnr": hoped})


def _amended(results: Results, row: int, same_file: Mask, result: Result) -> Results:
    """Time and power belong to the row; accuracy and failure to all that share its model file."""
    unknown = Column.of_figures([None])
    if result.failure:
        columns = {name: c.patched(same_file, unknown) for name, c in results.columns.items()}
        codes = np.where(same_file, len(results.failures), results.failure_codes)
        return Results(results.batch, columns, codes, (*results.failures, result.failure))
    columns = dict(results.columns)
    for name, figure in result.figures.items():
        if name in columns or name == "sqnr":
            rows = same_file if name == "sqnr" else np.arange(len(results)) == row
            columns[name] = columns.get(name, unknown).patched(rows, Column.of_figures([figure]))
    return replace(results, columns=columns)
