"""What every command prints: results to stdout, remarks to stderr."""

import json
import math
import sys
from collections.abc import Mapping
from typing import Annotated, Any

import typer

JSON_FORMAT = 1

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def plain(value: Any) -> Any:
    """JSON data with NaN as null, and without the last digits that unit conversion disturbs."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.12g}") if math.isfinite(value) else None
    return value


def print_json(data: Mapping[str, Any]) -> None:
    print(json.dumps({"format": JSON_FORMAT, **plain(data)}, indent=2))


def warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)
