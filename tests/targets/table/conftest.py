import openpyxl
import pytest

from power.settings import read_section
from targets.table import TableSettings, read_table


@pytest.fixture
def read(tmp_path):
    def read(content, period=None, name="table.csv", **settings):
        path = tmp_path / name
        if isinstance(content, openpyxl.Workbook):
            content.save(path := tmp_path / "table.xlsx")
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(read_section(TableSettings, {"path": path, **settings}, ""), period)

    return read
