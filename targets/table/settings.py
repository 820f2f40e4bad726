"""The study file's [target], for a table."""

from typing import Annotated, Literal

from pydantic import BeforeValidator

from power.settings import RelativePath, Section, Volts, flattened


class TableSettings(Section):
    kind: Literal["table"] = "table"
    path: RelativePath
    columns: Annotated[dict[str, str], BeforeValidator(flattened)] = {}
    """It maps a header to what its column means, where the header does not tell."""
    sheet: str | None = None
    voltage: Volts | None = None
    """The table's currents were measured on a supply of this voltage."""
    decimal: Literal["point", "comma"] | None = None
    """This is the decimal mark of a table whose numbers could be read either way."""
