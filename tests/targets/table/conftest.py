import shlex

import openpyxl
import pytest

from dse.cli.options import table_keys
from power.errors import InputError
from power.settings import read_section
from targets.table import TableSettings, read_table


@pytest.fixture
def read(tmp_path):
    def read(content, period=None, name="table.csv", needed=(), **settings):
        path = tmp_path / name
        if isinstance(content, openpyxl.Workbook):
            content.save(path := tmp_path / "table.xlsx")
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        settings = read_section(TableSettings, {"path": path, **settings}, "")
        return read_table(settings, period, needed=needed)

    return read


@pytest.fixture
def answered(read):
    """Reads a table that must be asked about, with the flags of one option of each question."""

    def answered(content, option=0, **more):
        with pytest.raises(InputError) as question:
            read(content, **more)
        options, flags = (
            [],
            {name: [] for name in ("column", "cell", "table", "voltage", "decimal")},
        )
        for line in str(question.value).split("\n"):
            if line.startswith("     --"):
                options.append([line])
            elif line.startswith("  or --"):
                options[-1].append(line.removeprefix("  or"))
        for lines in options:
            words = shlex.split(lines[min(option, len(lines) - 1)])
            for flag, value in zip(words[::2], words[1::2], strict=True):
                flags[flag.removeprefix("--")].append(value)
        flags["sheet"] = flags.pop("table")
        column, cell = flags.pop("column"), flags.pop("cell")
        keys = table_keys(column, cell, **{name: one[0] for name, one in flags.items() if one})
        return read(content, **more, **keys)

    return answered
