"""`dse inspect`: where each operator of a model runs, why, and what it costs."""

from typing import Annotated

import typer

from dse.cli import options as o
from dse.cli.output import Json, print_json
from power.errors import BenchError


def inspect(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL",
            help="file.py:function, a .pt2, .pte or .tflite file, a stage table, or a study.",
        ),
    ],
    device: o.Device = None,
    settings: o.Settings = None,
    operators: Annotated[bool, typer.Option("--operators", help="List every operator.")] = False,
    as_json: Json = False,
) -> None:
    """Show where each operator of a model runs, why, and what it costs."""
    from dse.inspection import inspection, views

    found = inspection.inspect(inspection.subject_of(model, device), o.pairs(settings, "--set"))
    if found.compiled.program is None and found.compiled.costs is None:
        raise BenchError(f"{model}: {found.failure}")
    if as_json:
        print_json(views.as_data(found, operators))
    else:
        print(views.as_text(found, operators))
