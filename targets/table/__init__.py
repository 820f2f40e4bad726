"""A spreadsheet of earlier measurements as a target."""

from targets.table.read import Table, read_table
from targets.table.settings import TableSettings

__all__ = ["Table", "TableSettings", "read_table"]
