"""The flags that several commands share."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from power.errors import InputError
from power.quantities import parse
from targets.figures import FIGURES, HEADLINE

RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="The folder that dse run wrote.")]
StudyFile = Annotated[
    Path, typer.Argument(metavar="STUDY", help="A study file, or a table of results.")
]
_BUDGET_FLAGS = {
    **{name: FIGURES[name].limit for name in HEADLINE},
    "period": "From one frame's start to the next.",
    "minimize": "What to make smallest, like average_power.",
    "maximize": "What to make largest, like metrics.sisdr.",
    "max": "Any ceiling, like ram=256KiB; ram=none lifts it. Repeatable.",
    "min": "Any floor, like metrics.pesq=2.8. Repeatable.",
    "margin": "The share of each ceiling that must stay unused, like 5%.",
}
_AIMS, _BOUNDS = ("minimize", "maximize"), ("max", "min")
Require = Annotated[
    str | None,
    typer.Option(metavar="PROVENANCE", help="Exit with 1 on a weaker verdict, like measured."),
]
Device = Annotated[
    str | None, typer.Option(metavar="PROFILE", help="A name from dse devices, or a file.")
]
Column = Annotated[
    list[str] | None,
    typer.Option(metavar="HEADER=MEANING", help="How to read a table's column. Repeatable."),
]
Cell = Annotated[
    list[str] | None,
    typer.Option(metavar="HEADER:TEXT=NEW", help="What to read in place of a cell. Repeatable."),
]
Sheet = Annotated[
    str | None,
    typer.Option("--sheet", "--table", metavar="NAME", help="Which sheet or table of the file."),
]
Voltage = Annotated[
    str | None, typer.Option(metavar="QUANTITY", help="The supply, for a table of currents.")
]
Decimal = Annotated[
    str | None,
    typer.Option(metavar="MARK", help="point or comma, for a table that could have either."),
]
Jitter = Annotated[
    str | None,
    typer.Option(
        metavar="SHARE", help="How far a table's worst frame may exceed a mean, like 20%."
    ),
]
At = Annotated[
    list[str] | None,
    typer.Option(metavar="CORNER=VALUE", help="Where an operator has put the bench. Repeatable."),
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KNOB=VALUE", help="Like core_clock=250MHz. Repeat for more."),
]


def with_budget_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Offer the budget's flags in place of the command's `overrides`, which they then fill."""

    @wraps(command)
    def flagged(**given: Any) -> None:
        from dse.judging.budget import Overrides

        flags = {name: given.pop(name) for name in _BUDGET_FLAGS}
        command(overrides=Overrides.parse(**flags), **given)

    own = signature(command).parameters
    parameters = [parameter for name, parameter in own.items() if name != "overrides"]
    for name, text in _BUDGET_FLAGS.items():
        metavar = "FIGURE" if name in _AIMS else "FIGURE=VALUE" if name in _BOUNDS else "QUANTITY"
        option = typer.Option(metavar=metavar, help=text)
        kind: Any = Annotated[str | None, option]
        if name in _BOUNDS:
            kind = Annotated[list[str] | None, option]
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=kind))
    flagged.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    flagged.__dict__["__signature__"] = Signature(parameters)
    return flagged


def table_keys(
    column: list[str] | None,
    cell: list[str] | None,
    sheet: str | None,
    voltage: str | None,
    decimal: str | None,
    jitter: str | None = None,
) -> dict[str, Any]:
    """Return the flags that were given, as keys of a table's [target]."""
    columns = pairs(column, "--column", last=True)
    keys = {"columns": columns, "sheet": sheet, "voltage": voltage, "decimal": decimal}
    keys |= {"cells": pairs(cell, "--cell", last=True), "jitter": jitter}
    return {key: value for key, value in keys.items() if value}


def threshold_of(text: str) -> float:
    share = parse(text, "share", "--threshold")
    if share < 0:
        raise InputError(f"--threshold: {text} must be zero or more")
    return share


def pairs(texts: list[str] | None, flag: str, *, last: bool = False) -> dict[str, str]:
    """Split NAME=VALUE texts at their first or their last equals sign."""
    found = {}
    for text in texts or ():
        name, sign, value = text.rpartition("=") if last else text.partition("=")
        if not sign or not name.strip():
            raise InputError(f"{flag}: {text} has no name and value; join them with =")
        found[name.strip()] = value.strip()
    return found
