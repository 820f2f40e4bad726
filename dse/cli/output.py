"""What every command prints: results to stdout, remarks to stderr."""

import sys
from collections.abc import Mapping
from typing import Any

from dse.report.json_text import json_text


def print_json(data: Mapping[str, Any]) -> None:
    print(json_text(data))


def warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)
