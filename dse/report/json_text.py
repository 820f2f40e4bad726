"""JSON as every command prints it."""

import json
import math
from collections.abc import Mapping
from typing import Any

from power.notice import Notice

FORMAT = 1


def plain(value: Any) -> Any:
    """Write NaN as null, and drop the last digits that unit conversion disturbs."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Notice):
        return value.text
    if isinstance(value, float):
        return float(f"{value:.12g}") if math.isfinite(value) else None
    return value


def json_text(data: Mapping[str, Any]) -> str:
    return json.dumps({"format": FORMAT, **plain(data)}, indent=2)
