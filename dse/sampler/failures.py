"""The chance that a configuration works, from the trials that failed and those that did not.

A failure is put down to one of its settings, to a pair of them, or to bad luck. A cause that a good
trial also had is ruled out, and one that many failures share is the likeliest.
"""

import numpy as np

from targets.knobs import Floats, Ints, Knob

_PAIR, _LUCK = 0.15, 0.3
"""How likely each is beforehand, where a single setting is 1."""


class Failures:
    def __init__(self, knobs: tuple[Knob, ...], failed: Ints, worked: Ints) -> None:
        self._numbers = {
            column: np.array(knob.values, dtype=float)
            for column, knob in enumerate(knobs)
            if knob.is_numeric and len(knob.values) > 2
        }
        self._varied = [column for column, knob in enumerate(knobs) if len(knob.values) > 1]
        self._causes = []
        for failure in failed[-40:] if self._varied else ():
            good, bad = self._like(worked, failure), self._like(failed, failure)
            weights = np.where(np.eye(good.shape[1], dtype=bool), 1.0, _PAIR / 2)
            weights *= (good.T @ good == 0) * 4.0 ** np.minimum(bad.T @ bad - 1, 10)
            self._causes.append((failure, weights / (weights.sum() + _LUCK)))

    def _like(self, codes: Ints, failure: Ints) -> Floats:
        """Which of a failure's conditions each row meets. A number has two: as high, and as low."""
        found = []
        for column in self._varied:
            if (numbers := self._numbers.get(column)) is None:
                found.append(codes[:, column] == failure[column])
            else:
                theirs, own = numbers[codes[:, column]], numbers[failure[column]]
                found += [theirs >= own, theirs <= own]
        return np.array(found, dtype=float).T

    def log_chance(self, codes: Ints) -> Floats:
        total = np.zeros(len(codes))
        for failure, weights in self._causes:
            like = self._like(codes, failure)
            total += np.log1p(-np.einsum("nk,nk->n", like @ weights, like))
        return total
