"""The study file's [target], for a table."""

from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator

from power.quantities import parse
from power.settings import RelativePath, Section, Share, Volts, flattened
from targets.pooling import JITTER
from targets.sheets.questions import Answer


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
    jitter: Share = JITTER
    """The worst frame may take this much longer than a mean time whose spread is not given."""

    def answered(self, answers: Iterable[Answer]) -> Self:
        """Return the settings that these further flags would make."""
        keys = self.model_dump()
        for flag, name, value in answers:
            if name:
                keys[f"{flag}s"] = keys[f"{flag}s"] | {name: value}
            elif flag == "voltage":
                keys[flag] = parse(value, "voltage")
            else:
                keys["sheet" if flag == "table" else flag] = value
        return self.model_copy(update=keys)
