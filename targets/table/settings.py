"""The study file's [target], for a table."""

from typing import Annotated, Literal

from pydantic import BeforeValidator

from power.settings import RelativePath, Section, Volts, flattened


def _as_text(name: object) -> object:
    return str(name) if isinstance(name, int) else name


class TableSettings(Section):
    kind: Literal["table"] = "table"
    path: RelativePath
    columns: Annotated[dict[str, str], BeforeValidator(flattened)] = {}
    """It maps a header to what its column means, where the header does not tell."""
    cells: Annotated[dict[str, str], BeforeValidator(flattened)] = {}
    """It maps a cell's text, alone or after its header and a colon, to what to read instead."""
    sheet: Annotated[str | None, BeforeValidator(_as_text)] = None
    """It names a workbook's sheet, or a document's table by its heading or number."""
    voltage: Volts | None = None
    """The table's currents were measured on a supply of this voltage."""
    decimal: Literal["point", "comma"] | None = None
    """This is the decimal mark of a table whose numbers could be read either way."""
