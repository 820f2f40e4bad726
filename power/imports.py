"""Late imports, which keep start-up quick and optional libraries optional."""

import importlib
import importlib.util
from collections.abc import Callable, Mapping
from typing import Any

from power.errors import BenchError


def lazy_exports(homes: Mapping[str, str]) -> Callable[[str], Any]:
    """Make a package's `__getattr__`, which imports each public name on its first use."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(name)
        return getattr(importlib.import_module(homes[name]), name)

    return find


def require(package: str, extra: str, purpose: str) -> None:
    """Refuse, naming the extra to install, when an optional top-level package is missing."""
    if importlib.util.find_spec(package) is None:
        raise BenchError(
            f"{purpose} needs the {extra} extra: "
            f'run pip install ".[{extra}]" in the mcu-dse checkout'
        )
