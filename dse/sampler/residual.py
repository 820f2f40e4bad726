"""A Gaussian process for what physics misses, or for everything where there is no physics."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize

from targets.knobs import Floats, Ints, Knob


def _places(knob: Knob) -> Floats | None:
    """A numeric knob's values from -1 to 1, spaced half by size and half by rank."""
    if not knob.is_numeric or len(knob.values) < 3:
        return None
    values = np.array(knob.values, dtype=float)
    ranks = np.argsort(np.argsort(values)) / (len(values) - 1)
    sizes = np.log(values) if values.min() > 0 else values
    return np.asarray(ranks + (sizes - sizes.min()) / np.ptp(sizes) - 1)


class Geometry:
    """How alike configurations are, knob by knob."""

    def __init__(self, knobs: tuple[Knob, ...]) -> None:
        self._places = {k: _places(knob) for k, knob in enumerate(knobs) if len(knob.values) > 1}
        self.size = len(self._places)

    def between(self, a: Ints, b: Ints) -> tuple[Floats, Floats]:
        """Squared distances, and the products that make a trend: each knobs x a x b."""
        pairs = np.empty((2, self.size, len(a), len(b)))
        for row, column in enumerate(self._places):
            pairs[:, row] = self._compared(column, a[:, column, None], b[:, column])
        return pairs[0], pairs[1]

    def covariances(self, kernel: "Kernel", a: Ints, b: Ints) -> tuple[Floats, Floats]:
        """Between many `a` and few `b`, and of each `a` with itself. Worked once for each value."""
        picks, tables = [np.zeros((len(a), 0))], [np.zeros((2, 0, len(b) + 1))]
        for weight, column in zip(kernel.weights, self._places, strict=True):
            values, at = np.unique(a[:, column], return_inverse=True)
            others = np.column_stack([np.tile(b[:, column], (len(values), 1)), values])
            picks.append(at[:, None] == np.arange(len(values)))
            tables.append(weight * np.array(self._compared(column, values[:, None], others)))
        apart, trend = np.concatenate(picks, axis=1) @ np.concatenate(tables, axis=1)
        found = kernel.of_sums(apart, trend)
        return found[:, :-1], found[:, -1]

    def _compared(self, column: int, a: Ints, b: Ints) -> tuple[Floats, Floats]:
        if (places := self._places[column]) is None:
            return np.where(a == b, 0.0, 1.0), np.where(a == b, 0.5, 0.0)
        x: Floats = places[a]
        y: Floats = places[b]
        # The trend is a random slope plus a random bowl.
        return (x - y) ** 2, x * y + 2 * (x * x - 1 / 3) * (y * y - 1 / 3)


@dataclass(frozen=True, eq=False)
class Kernel:
    """A Matérn 5/2 term, a trend along each knob, and noise.

    `logs` are of the three terms' sizes, and then of each knob's weight.
    """

    logs: Floats

    @property
    def noise(self) -> float:
        return float(np.exp(2 * self.logs[2]))

    @property
    def weights(self) -> Floats:
        return np.asarray(np.exp(self.logs[3:]))

    def of_sums(self, apart: Floats, trend: Floats) -> Floats:
        """The covariance, from distances and trends that are summed with the weights."""
        r = np.sqrt(5 * apart)
        curved = np.exp(2 * self.logs[0] - r) * (1 + r + r * r / 3)
        return np.asarray(curved + np.exp(2 * self.logs[1]) * trend)

    def __call__(self, apart: Floats, trend: Floats) -> Floats:
        return self.of_sums(
            np.tensordot(self.weights, apart, 1), np.tensordot(self.weights, trend, 1)
        )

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
            squared = np.tensordot(kernel.weights, apart, 1)
            curved = kernel.of_sums(squared, np.zeros(1))
            linear = np.exp(2 * logs[1]) * np.tensordot(kernel.weights, trend, 1)
            r = np.sqrt(5 * squared)
            slope = np.exp(2 * logs[0] - r) * (1 + r) * (-5 / 6)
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
            return float(value), np.r_[sizes, knobs * kernel.weights / 2] + off / doubt

        bounds = np.column_stack([self.logs - 2 * doubt, self.logs + 4 * doubt])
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
