"""A Gaussian process for what physics misses, or for everything where there is no physics."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize

from targets.knobs import Floats, Ints, Knob


def _places(knob: Knob) -> Floats | None:
    """A numeric knob's values from -0.5 to 0.5, spaced half by size and half by rank."""
    if not knob.is_numeric or len(knob.values) < 3:
        return None
    values = np.array(knob.values, dtype=float)
    ranks = np.argsort(np.argsort(values)) / (len(values) - 1)
    sizes = np.log(values) if values.min() > 0 else values
    return np.asarray((ranks + (sizes - sizes.min()) / np.ptp(sizes)) / 2 - 0.5)


class Geometry:
    """How alike configurations are, knob by knob."""

    def __init__(self, knobs: tuple[Knob, ...]) -> None:
        self._places = {k: _places(knob) for k, knob in enumerate(knobs) if len(knob.values) > 1}
        self.size = len(self._places)

    def between(self, a: Ints, b: Ints) -> tuple[Floats, Floats]:
        """Squared distances, and the products that make a trend: each knobs x a x b."""
        apart, trend = np.empty((2, self.size, len(a), len(b)))
        for row, (column, places) in enumerate(self._places.items()):
            if places is None:
                apart[row] = a[:, column, None] != b[:, column]
                trend[row] = 0.5 - apart[row] / 2
            else:
                x, y = 2 * places[a[:, column], None], 2 * places[b[:, column]]
                apart[row], trend[row] = (x - y) ** 2, x * y
        return apart, trend

    def own_trend(self, a: Ints) -> Floats:
        """The diagonal of `between(a, a)`'s trend."""
        found = [
            np.full(len(a), 0.5) if places is None else 4 * places[a[:, column]] ** 2
            for column, places in self._places.items()
        ]
        return np.array(found).reshape(self.size, len(a))


@dataclass(frozen=True, eq=False)
class Kernel:
    """A Matérn 5/2 term, a trend along each knob, and noise.

    `logs` are of the three terms' sizes, and then of each knob's weight.
    """

    logs: Floats

    @property
    def noise(self) -> float:
        return float(np.exp(2 * self.logs[2]))

    def _terms(self, apart: Floats, trend: Floats) -> tuple[Floats, Floats, Floats]:
        weights = np.exp(self.logs[3:])
        r = np.sqrt(5 * np.tensordot(weights, apart, 1))
        decay = np.exp(2 * self.logs[0] - r)
        linear = np.exp(2 * self.logs[1]) * np.tensordot(weights, trend, 1)
        return decay * (1 + r + r * r / 3), linear, decay * (1 + r) * (-5 / 6)

    def __call__(self, apart: Floats, trend: Floats) -> Floats:
        curved, linear, _ = self._terms(apart, trend)
        return curved + linear

    def tuned(
        self, doubt: Floats, pairs: tuple[Floats, Floats], other: Floats, misfit: Floats,
        start: "Kernel",
    ) -> "Kernel":  # fmt: skip
        """The most probable kernel, if this one is expected give or take `doubt`.

        `other` is the covariance of `misfit` that has other causes.
        """
        apart, trend = pairs
        eye = np.eye(len(misfit))

        def cost(logs: Floats) -> tuple[float, Floats]:
            kernel = Kernel(logs)
            curved, linear, slope = kernel._terms(apart, trend)
            factor = cho_factor(curved + linear + other + kernel.noise * eye, check_finite=False)
            inverse = cho_solve(factor, eye, check_finite=False)
            pull = inverse @ misfit
            blame = inverse - np.outer(pull, pull)
            sizes = [np.vdot(blame, curved), np.vdot(blame, linear), kernel.noise * blame.trace()]
            knobs = np.tensordot(apart, blame * slope) + np.exp(2 * logs[1]) * np.tensordot(
                trend, blame
            )
            off = (logs - self.logs) / doubt
            value = misfit @ pull / 2 + np.log(factor[0].diagonal()).sum() + off @ off / 2
            return float(value), np.r_[sizes, knobs * np.exp(logs[3:]) / 2] + off / doubt

        bounds = np.column_stack([self.logs - 2.5 * doubt, self.logs + 4 * doubt])
        options = {"maxfun": 20, "ftol": 1e-3}
        return Kernel(
            minimize(
                cost, start.logs, jac=True, method="L-BFGS-B", bounds=bounds, options=options
            ).x
        )


def expected_kernel(knobs: int, size: float, noise: float, doubt: float) -> tuple[Kernel, Floats]:
    """A kernel of about this size, and how far each of its logs may be off."""
    logs = np.log([size, size, noise, *[1 / max(knobs, 2)] * knobs])
    return Kernel(logs), np.array([doubt, doubt, 1.0, *[1.2] * knobs])
