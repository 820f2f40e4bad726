"""What trying a configuration promises: the expected improvement, if it keeps the limits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import erfcx, log_ndtr

from dse.sampler.belief import Forecast
from targets.knobs import Floats

_LOG_ROOT_TAU = 0.5 * np.log(2 * np.pi)


@dataclass(frozen=True)
class Bound:
    """A limit on one of the forecast's figures, on the model's scale."""

    figure: int
    value: float
    sign: float = 1.0
    """-1 for a floor."""


@dataclass(frozen=True)
class Goal:
    """To get the forecast's first figure under `best`, within the bounds."""

    bounds: Sequence[Bound]
    best: float
    is_met: bool
    """Whether a trial has kept the bounds. If not, `best` only ranks the hopefuls."""


def _given_bounds(forecast: Forecast, goal: Goal) -> tuple[Floats, Floats, Floats]:
    """The log chance of keeping the bounds, and the objective's mean and deviation if so.

    A configuration that is faster than feared also uses less energy, so the two are not apart.
    """
    mean, variance = forecast.mean[0], forecast.variance[0]
    chance = np.zeros(len(mean))
    for bound in goal.bounds:
        deviation = np.sqrt(forecast.variance[bound.figure])
        z = bound.sign * (bound.value - forecast.mean[bound.figure]) / deviation
        chance += log_ndtr(z)
        pull = np.sqrt(2 / np.pi) / erfcx(-np.clip(z, -8, 8) / np.sqrt(2))
        tied = bound.sign * forecast.covariance(0, bound.figure) / deviation
        mean = mean - tied * pull
        shrunk = variance - tied**2 * np.clip(pull * (pull + z), 0, 1)
        variance = np.maximum(shrunk, 0.01 * variance)
    return chance, mean, np.sqrt(variance)


def promise(forecast: Forecast, goal: Goal, worthwhile: float) -> tuple[Floats, Floats]:
    """Logs of the expected improvement, and of the chance of one that is `worthwhile`."""
    chance, mean, deviation = _given_bounds(forecast, goal)
    # Without this step it would wander among settings that make no difference.
    z = (goal.best - worthwhile / 2 - mean) / deviation
    # z * Phi(z) + phi(z), in a form that keeps its digits far below the best.
    low, high = np.clip(z, -1e4, 0.0), np.maximum(z, 1e-12)
    below = np.log1p(low * np.sqrt(np.pi / 2) * erfcx(-low / np.sqrt(2))) - low**2 / 2
    above = np.log(high * np.exp(log_ndtr(high)) + np.exp(-(high**2) / 2 - _LOG_ROOT_TAU))
    gain = np.log(deviation) + np.where(z < 0, below - _LOG_ROOT_TAU, above)
    better = log_ndtr(z - worthwhile / 2 / deviation) if goal.is_met else 0.0
    return chance + gain, chance + better
