"""`dse init` and `dse devices`: what there is to start from."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from dse.cli.output import Json, print_json


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to write it.")] = Path(),
    example: Annotated[str, typer.Option(metavar="NAME", help="Which study.")] = "audio",
    listing: Annotated[bool, typer.Option("--list", help="Only list the examples.")] = False,
) -> None:
    """Write a commented study that runs as it is."""
    from dse.study.examples import copy_example, examples

    if listing:
        _print_names(examples())
        return
    written = copy_example(example.lower(), folder)
    print(f"Wrote {', '.join(map(str, written))}")
    print(f"Next: dse run {shlex.quote((folder / 'study.toml').as_posix())}")


def devices(as_json: Json = False) -> None:
    """List device profiles, kinds of meter, and serial ports."""
    from power.meters import meter_kinds
    from power.ports import list_ports
    from targets.device import load_device, profile_names

    profiles = {name: load_device(name).title for name in profile_names()}
    meters, ports = meter_kinds(), list_ports()
    if as_json:
        listed = {
            "profiles": [{"name": name, "title": title} for name, title in profiles.items()],
            "meters": [{"kind": kind, "title": title} for kind, title in meters.items()],
            "ports": [asdict(port) for port in ports],
        }
        print_json(listed)
        return
    described = {}
    for port in ports:
        facts = [port.description, port.serial_number, port.meter and f"a {port.meter}?"]
        described[port.name] = ", ".join(filter(None, facts))
    described["sim"] = "the simulated board and meter"
    for title, names in {"Profiles": profiles, "Meters": meters, "Ports": described}.items():
        print(title)
        _print_names(names)


def _print_names(described: dict[str, str]) -> None:
    width = max(map(len, described))
    for name, text in described.items():
        print(f"  {name:{width}}  {text}")
