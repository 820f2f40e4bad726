"""Which settings should this firmware ship with? What `__all__` does not list is private."""

from typing import TYPE_CHECKING

import dse.neighbours  # noqa: F401 - must come before `power` is imported
from power.errors import BenchError, Error, InputError
from power.imports import lazy_exports

if TYPE_CHECKING:
    from dse.api import best, run, trials
    from dse.sampler.optuna_sampler import Sampler

__all__ = ["BenchError", "Error", "InputError", "Sampler", "best", "run", "trials"]
__getattr__ = lazy_exports(
    {"Sampler": "dse.sampler.optuna_sampler", **dict.fromkeys(("best", "run", "trials"), "dse.api")}
)
