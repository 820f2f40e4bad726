"""The study file's [target], for a table."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from power.settings import RelativePath, Section, Volts


def _dotted(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _flat(table: object) -> object:
    """TOML nests a header with a dot in it, such as backend.decoder, unless it is quoted."""
    return dict(_dotted(table)) if isinstance(table, Mapping) else table


class TableSettings(Section):
    kind: Literal["table"] = "table"
    path: RelativePath
    columns: Annotated[dict[str, str], BeforeValidator(_flat)] = {}
    """What a column means, by its header, where the header does not tell."""
    sheet: str | None = None
    voltage: Volts | None = None
    """Of the supply on which the table's currents were measured."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark, for a table whose numbers could be read either way."""
