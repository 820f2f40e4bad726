"""Untried configurations worth rating, found without listing the space."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dse.space import Space
from targets.knobs import Floats, Ints

_POOL, _ROUNDS, _CLIMBERS = 1200, 3, 8


@dataclass(frozen=True, eq=False)
class Candidates:
    space: Space
    taken: Ints
    """The keys of those that are tried, or being tried."""

    def pool(self, rng: np.random.Generator, best: Ints, flashed: Ints) -> Ints:
        """Some from anywhere, some like the `best` so far, and some like the one on the board."""
        space, whole = self.space, _POOL + len(self.taken)
        found = [space.sample(rng, whole if space.bound < 2 * _POOL else _POOL // 2)]
        if not len(best):
            best = np.zeros((1, len(space.knobs)), dtype=int)  # The fastest backends come first.
        parents = best[rng.geometric(0.4, _POOL // 2).clip(max=len(best)) - 1]
        drawn = rng.integers(0, space.shape, size=parents.shape)
        mutants = np.where(rng.random(parents.shape) < 3 / (2 + len(space.knobs)), drawn, parents)
        found += [mutants[space.legal(mutants)], space.neighbours(np.r_[best[:2], flashed])]
        pool = self._fresh(np.concatenate(found), self.taken)
        return pool if len(pool) else self._fresh(space.sample(rng, whole), self.taken)

    def climb(self, pool: Ints, rate: Callable[[Ints], Floats]) -> tuple[Ints, Floats]:
        """The pool with the neighbours of its leaders added, and its two rows of ratings."""
        knobs = len(self.space.knobs)
        climbers = max(2, _CLIMBERS * 8 // max(knobs, 8))
        rated = rate(pool)
        for _ in range(_ROUNDS + knobs // 8):
            leaders = np.argsort(-rated, axis=1)
            near = self.space.neighbours(pool[np.union1d(leaders[0, :climbers], leaders[1, :3])])
            near = self._fresh(near, np.append(self.taken, self.space.keys(pool)))
            if not len(near):
                break
            pool, rated = np.concatenate([pool, near]), np.concatenate([rated, rate(near)], axis=1)
        return pool, rated

    def _fresh(self, codes: Ints, taken: Ints) -> Ints:
        keys, first = np.unique(self.space.keys(codes), return_index=True)
        return np.asarray(codes[np.sort(first[~np.isin(keys, taken)])], dtype=np.int64)
