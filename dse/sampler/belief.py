"""What the trials so far say about every configuration: physics, fitted, plus a residual.

Figures are modelled by their logarithm. The posterior of the physics' factors is Laplace's
approximation: the most probable values by Gauss-Newton, and the curvature there.
"""

from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from dse.sampler.prior import Prior
from dse.sampler.residual import Geometry, Kernel, expected_kernel
from targets.knobs import Floats, Ints, Knob
from targets.result import Results

# Figures that are not asked for still teach; this is how far physics may miss each.
_CLUES = {
    "latency": 0.01, "wake": 0.05, "active_power": 0.015, "average_power": 0.015, "energy": 0.02,
    "sleep_power": 0.1,
}  # fmt: skip
_STAGE_CLUE = 0.015


@dataclass(frozen=True, eq=False)
class Forecast:
    """Normal distributions for each figure (rows) of each configuration, on the model's scale."""

    mean: Floats
    variance: Floats
    shared: Floats
    """Loadings on independent errors that the figures have in common."""

    def widened(self, most: float) -> "Forecast":
        """With each deviation doubled, but by no more than `most`."""
        factor = 1 + np.minimum(most / np.sqrt(self.variance), 1.0)
        return Forecast(self.mean, self.variance * factor**2, self.shared * factor[:, :, None])

    def covariance(self, a: int, b: int) -> Floats:
        apart = np.einsum("nd,nd->n", self.shared[a], self.shared[b])
        return np.asarray(self.variance[a] if a == b else apart)


@dataclass(frozen=True, eq=False)
class _Track:
    """The readings of one figure."""

    name: str
    rows: Ints
    values: Floats
    """On the model's scale."""
    is_log: bool = True
    level: float | None = None
    """The mean, of a figure that physics does not know."""
    kernel: Kernel | None = None
    expected: tuple[Kernel, Floats] | None = None
    noise: Floats | None = None
    """Standard deviations, of a clue, which has no kernel."""


class Belief:
    """Of `figures`, which `results` need not all have. Without any, only physics is fitted.

    The `signed` ones may be zero or less, so they are modelled as they are.
    """

    def __init__(
        self,
        prior: Prior | None,
        knobs: tuple[Knob, ...],
        results: Results,
        figures: Sequence[str],
        signed: Collection[str] = (),
    ) -> None:
        self.figures, self._prior, self._geometry = list(figures), prior, Geometry(knobs)
        self._codes = results.batch.codes
        self._pairs = self._geometry.between(self._codes, self._codes)
        self.theta = np.zeros(prior.size if prior else 0)
        if prior:
            self._inputs = prior.inputs(self._codes)
        self._tracks = [self._asked(results, name, name in signed) for name in figures]
        self._tracks += self._clues(results)
        # A rough first fit keeps the residual from being blamed for what physics can learn.
        self._descend(slack=0.05)
        self._descend()
        self._retune()
        self._descend()
        self._factorize()

    def is_log(self, figure: str) -> bool:
        return self._tracks[self.figures.index(figure)].is_log

    def scaled(self, figure: str, value: Floats | float) -> Floats:
        """A value on the model's scale."""
        return np.log(np.maximum(value, 1e-300)) if self.is_log(figure) else np.asarray(value)

    def unscaled(self, figure: str, value: Floats) -> Floats:
        return np.exp(value) if self.is_log(figure) else value

    def forecast(self, codes: Ints) -> Forecast:
        count = len(self.figures)
        means, slopes = self._physics(self._tracks[:count], codes)
        variance = np.empty_like(means)
        shared = np.empty_like(slopes)
        for index, track in enumerate(self._tracks[:count]):
            assert track.kernel is not None
            whiten, misfit, seen = self._whitened[index]
            level = self._level_variance(track)
            across, own = self._geometry.covariances(track.kernel, codes, self._codes[track.rows])
            near = (across + level) @ whiten.T
            means[index] += near @ misfit
            shared[index] = (slopes[index] - near @ seen) @ self.doubt
            left = own + level - np.einsum("nk,nk->n", near, near)
            variance[index] = np.maximum(left, 0.0) + track.kernel.noise
        return Forecast(means, variance + np.einsum("fnd,fnd->fn", shared, shared), shared)

    def assuming(self, codes: Ints) -> Self:
        """As sure as it will be once these are measured, if they turn out as forecast."""
        found = copy(self)
        rows = len(self._codes) + np.arange(len(codes))
        expected = self.forecast(codes).mean
        found._tracks = [
            replace(track, rows=np.append(track.rows, rows), values=np.append(track.values, values))
            for track, values in zip(self._tracks, expected, strict=False)
        ] + self._tracks[len(self.figures) :]
        found._codes = np.concatenate([self._codes, codes])
        found._pairs = self._geometry.between(found._codes, found._codes)
        if self._prior:
            found._inputs = self._prior.inputs(found._codes)
        found._factorize()
        return found

    def _physical_rows(self, results: Results, name: str) -> Ints | None:
        """The trials in which physics expects some of a figure, and some was seen."""
        if self._prior is None or not self._prior.knows(name):
            return None
        possible = self._prior.logs(self._inputs, self.theta, [name])[0] > np.log(1e-20)
        if name == "sleep_power" and (period := self._prior.expectation.workload.period):
            possible &= ~(results.values("latency") > 0.9 * period)  # too brief a sleep to read
        return np.flatnonzero((results.values(name) > 0) & possible)

    def _asked(self, results: Results, name: str, signed: bool) -> _Track:
        values, knobs = results.values(name), self._geometry.size
        if (rows := self._physical_rows(results, name)) is not None:
            expected = expected_kernel(knobs, 0.012, 0.002, 1.0)
            return _Track(name, rows, np.log(values[rows]), True, None, expected[0], expected)
        rows = np.flatnonzero(np.isfinite(values))
        is_log = bool((values[rows] > 0).all()) and not signed
        values = np.log(values[rows]) if is_log else values[rows]
        level = float(values.mean()) if len(rows) else 0.0
        guess = 0.3 if is_log else 0.3 * abs(level) or 1.0
        # By the range, which trials that crowd around the best do not shrink.
        size = float(np.hypot(guess / max(len(rows), 1), np.ptp(np.r_[values, level]) / 3))
        expected = expected_kernel(knobs, size, 0.02 * size, 0.7)
        return _Track(name, rows, values, is_log, level, expected[0], expected)

    def _clues(self, results: Results) -> list[_Track]:
        found = []
        for name, column in results.columns.items():
            is_time = name.startswith("time.")
            repeats = name in self.figures or (
                name == "energy" and "active_power" in results.columns
            )
            if repeats or not (name in _CLUES or is_time):
                continue
            if (rows := self._physical_rows(results, name)) is None:
                continue
            noise = np.full(len(rows), _CLUES.get(name, _STAGE_CLUE))
            if is_time or name == "wake":
                # A part that is a sliver of the frame says little, and is timed badly.
                whole = np.nan_to_num(results.values("latency")[rows])
                noise = np.hypot(noise, 0.002 * whole / column.value[rows])
            found.append(_Track(name, rows, np.log(column.value[rows]), noise=noise))
        return found

    def _physics(
        self, tracks: Sequence[_Track], codes: Ints | None = None, theta: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Means and slopes, of the trials unless `codes` are given. With `theta`, no slopes."""
        count = len(self._codes if codes is None else codes)
        means = np.array([np.full(count, track.level or 0.0) for track in tracks])
        slopes = np.zeros((len(tracks), count if theta is None else 0, len(self.theta)))
        known = [index for index, track in enumerate(tracks) if track.level is None]
        if self._prior and known and count:
            names = [tracks[index].name for index in known]
            inputs = self._inputs if codes is None else self._prior.inputs(codes)
            means[known] = self._prior.logs(inputs, self.theta if theta is None else theta, names)
            if theta is None:
                slopes[known] = self._prior.slopes(inputs, self.theta, names)
        return means, slopes

    def _level_variance(self, track: _Track) -> float:
        assert track.expected is not None
        return 0.0 if track.level is None else 4 * float(np.exp(2 * track.expected[0].logs[0]))

    def _whitener(self, track: _Track, mean: Floats, slack: float = 0.0) -> Floats:
        """What turns a track's misfits into independent unit errors."""
        if track.kernel is None:
            assert track.noise is not None
            # Student's t: a clue that physics cannot explain is listened to less.
            misfit = track.values - mean[track.rows]
            return np.diag((slack**2 + (3 * track.noise**2 + misfit**2) / 4) ** -0.5)
        eye = np.eye(len(track.rows))
        covariance = track.kernel(*self._pairs)[np.ix_(track.rows, track.rows)]
        covariance += self._level_variance(track) + (track.kernel.noise + slack**2) * eye
        return np.asarray(solve_triangular(cholesky(covariance, lower=True), eye, lower=True))

    def _descend(self, slack: float = 0.0) -> None:
        if not len(self.theta) or not any(len(track.rows) for track in self._tracks):
            return
        tracks, eye = self._tracks, np.eye(len(self.theta))
        whiteners = [np.empty(0)] * len(tracks)

        def errors(means: Floats) -> Floats:
            found = zip(tracks, whiteners, means, strict=True)
            return np.concatenate([w @ (t.values - mean[t.rows]) for t, w, mean in found])

        for step in range(15):
            means, slopes = self._physics(tracks)
            for index, track in enumerate(tracks):
                if step == 0 or track.kernel is None:
                    whiteners[index] = self._whitener(track, means[index], slack)
            found = zip(tracks, whiteners, slopes, strict=True)
            jacobian = np.concatenate([w @ slope[t.rows] for t, w, slope in found])
            now = errors(means)
            before = now @ now + self.theta @ self.theta
            move = np.linalg.solve(eye + jacobian.T @ jacobian, jacobian.T @ now - self.theta)
            move /= max(1.0, np.abs(move).max() / 2)
            for share in 0.5 ** np.arange(8):
                theta = self.theta + share * move
                then = errors(self._physics(tracks, theta=theta)[0])
                gain = before - then @ then - theta @ theta
                if gain > 0:
                    self.theta = theta
                    break
            if gain < 0.05:
                return

    def _retune(self) -> None:
        """Each figure's kernel, given what the other figures say of the physics."""
        curvature = self._factorize()
        for index, track in enumerate(self._tracks):
            if track.expected and track.kernel and len(track.rows) > 1:
                whiten, errors, seen = self._whitened[index]
                slope, left = (solve_triangular(whiten, x, lower=True) for x in (seen, errors))
                other = slope @ np.linalg.solve(curvature - seen.T @ seen, slope.T)
                misfit = left + other @ whiten.T @ errors
                apart, trend = (pair[:, track.rows][:, :, track.rows] for pair in self._pairs)
                expected, doubt = track.expected
                other = other + self._level_variance(track)
                kernel = expected.tuned(doubt, (apart, trend), other, misfit, track.kernel)
                self._tracks[index] = replace(track, kernel=kernel)

    def _factorize(self) -> Floats:
        """Readies the forecast, and returns the inverse of theta's covariance."""
        means, slopes = self._physics(self._tracks)
        eye = np.eye(len(self.theta))
        curvature = eye.copy()
        self._whitened = []
        for track, mean, slope in zip(self._tracks, means, slopes, strict=True):
            whiten = self._whitener(track, mean)
            seen = whiten @ slope[track.rows]
            curvature += seen.T @ seen
            self._whitened.append((whiten, whiten @ (track.values - mean[track.rows]), seen))
        # Its product with its transpose is the covariance of theta.
        self.doubt = solve_triangular(cholesky(curvature), eye)
        return curvature
