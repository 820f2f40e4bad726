"""A rise is told from scatter and from warming, where readings are added while one is suspected."""

import numpy as np
import pytest

from targets.trend import keeps_rising


def levels_off(truth, noise, rng):
    values = [truth(n) * rng.normal(1, noise) for n in range(5)]
    while keeps_rising(values) and len(values) < 22:
        values.append(truth(len(values)) * rng.normal(1, noise))
    return not keeps_rising(values)


@pytest.mark.parametrize("noise", [0, 0.003, 0.01])
@pytest.mark.parametrize(
    ("truth", "expected"),
    [
        (lambda n: 1, True),
        (lambda n: 1.15 - 0.15 * 0.7**n, True),
        (lambda n: 1 - 0.01 * n, True),
        (lambda n: 1 + 0.03 * n, False),
    ],
    ids=["flat", "warming", "falling", "rising"],
)
def test_only_a_rise_that_goes_on_never_levels_off(truth, expected, noise):
    rng = np.random.default_rng(0)
    assert {levels_off(truth, noise, rng) for _ in range(50)} == {expected}
