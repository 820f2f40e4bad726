"""A table as a target: its rows are the only configurations."""

from pathlib import Path

from targets.knobs import Batch, Config
from targets.result import Result, Results
from targets.table.settings import TableSettings
from targets.target import Target


class TableTarget(Target):
    """A search sees a row's results only when it asks for that row."""

    settings_type = TableSettings

    def evaluate_all(self, batch: Batch) -> Results:
        assert self.context.rows is not None
        return self.context.rows

    def evaluate(self, config: Config, folder: Path, *, thorough: bool = False) -> Result:
        assert self.context.rows is not None
        return self.context.rows.result(self.context.rows.batch.row_of(config))
