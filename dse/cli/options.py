"""The flags that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from power.errors import InputError

RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="The folder that dse run wrote.")]
StudyFile = Annotated[
    Path, typer.Argument(metavar="STUDY", help="A study file, or a table of results.")
]


def _quantity(help_: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar="QUANTITY", help=help_)
    return option


Latency = Annotated[str | None, _quantity("The deadline, like 3ms.")]
AveragePower = Annotated[str | None, _quantity("The limit over whole periods, like 25mW.")]
ActivePower = Annotated[str | None, _quantity("The limit during inference.")]
Energy = Annotated[str | None, _quantity("The limit for one inference, like 70uJ.")]
Period = Annotated[str | None, _quantity("From one frame's start to the next.")]
Minimize = Annotated[
    str | None, typer.Option(metavar="FIGURE", help="What to make smallest, like average_power.")
]
Require = Annotated[
    str | None,
    typer.Option(metavar="PROVENANCE", help="Exit with 1 on a weaker verdict, like measured."),
]
Device = Annotated[
    str | None, typer.Option(metavar="PROFILE", help="A name from dse devices, or a file.")
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KNOB=VALUE", help="Like core_clock=250MHz. Repeat for more."),
]


def pairs(texts: list[str] | None, flag: str, *, last: bool = False) -> dict[str, str]:
    """NAME=VALUE texts, split at their first or their last equals sign."""
    found = {}
    for text in texts or ():
        name, sign, value = text.rpartition("=") if last else text.partition("=")
        if not sign or not name.strip():
            raise InputError(f"{flag}: {text} has no name and value; join them with =")
        found[name.strip()] = value.strip()
    return found
