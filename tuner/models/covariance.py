"""The covariance of results over (setting, fidelity).

With k the kernel over settings, z the depths below full fidelity, and R a Matern-3/2 correlation between depths,
smooth enough that a run which is still improving fast is expected to overtake one that has flattened:

    cov = (k(x, x') + own * [x = x']) * R(z, z') + drift(z, z') + offset,  plus noise on the diagonal

`own` is the part of a setting's score that its neighbours don't predict, but its own cheap runs do. `drift` is
the learning curve that all settings share. theta: the kernel's, then log own and a log length-scale an axis (only
with fidelity axes), then log noise.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tuner.models.kernels import Kernel, Prior, Pullback
from tuner.space import Array

OFFSET = 0.25  # prior variance of the constant mean
DRIFT = 0.1  # prior variance of the shared curve's slope in depth
NOISE = Prior.log_normal(0.0015, 2.0, 1e-5, 2.0)
REACH = 10.0  # a run on a twentieth of the work is expected to correlate about 0.9 with the full one
REACH_DOUBT = 0.3  # small, since the many near copies among cheap runs would stretch the reach
OWN = Prior.log_normal(0.04, 1.5, 1e-5, 2.0)


class Points(NamedTuple):
    """Settings as the kernel wants them, with their depths, and a number that is equal for equal settings."""

    features: Array
    depths: Array
    identity: Array

    def at(self, depths: Array) -> Points:
        return self._replace(depths=depths)

    def joined(self, other: Points) -> Points:
        other = other.at(np.broadcast_to(other.depths, (len(other.features), self.depths.shape[1])))
        return Points(*(np.concatenate(pair) for pair in zip(self, other)))


class Covariance:
    """`reach` is the depth over which scores are expected to stay alike, before any evidence."""

    def __init__(self, kernel: Kernel, axes: int = 0, reach: float = REACH) -> None:
        self.kernel, self.axes = kernel, axes
        self._split = len(kernel.prior.mean)
        fidelity = [OWN, Prior.log_normal(reach, REACH_DOUBT, 0.1, 1e3, axes)] if axes else []
        self.prior = Prior.join([kernel.prior, *fidelity, NOISE])

    def points(self, rows: Array, depths: Array | None = None) -> Points:
        """`depths` has a row for each setting, or one for all; None is full fidelity."""
        depths = np.zeros((1, self.axes)) if depths is None else np.atleast_2d(depths)
        identity = np.zeros(0)
        if self.axes:
            identity = (np.fmax(rows, -9.0) * np.sqrt(np.arange(2, rows.shape[1] + 2) + math.pi)).sum(1)
        return Points(self.kernel.embed(rows), depths, identity)

    def noise(self, theta: Array) -> float:
        return math.exp(theta[-1])

    def correlation(self, theta: Array, a: Array, b: Array) -> Array:
        """R between depths; the last dimension of each is the axes, and the others broadcast."""
        return self._by_depth(theta, a, b)[0]

    def _by_depth(self, theta: Array, a: Array, b: Array) -> tuple[Array, Array]:
        """R, and the slope of its logarithm in each axis's log length-scale."""
        gaps = np.abs(a - b) * (math.sqrt(3) * np.exp(-theta[self._split + 1 : -1]))
        return ((1 + gaps) * np.exp(-gaps)).prod(-1), gaps * gaps / (1 + gaps)

    def between_settings(self, theta: Array, a: Points, b: Points) -> Array:
        out = self.kernel.matrix(theta[: self._split], a.features, b.features)
        if self.axes:
            out[a.identity[:, None] == b.identity] += math.exp(theta[self._split])
        return out

    def matrix(self, theta: Array, a: Points, b: Points, between: Array | None = None) -> Array:
        """`between` saves computing `between_settings` again for the same settings at other depths."""
        between = self.between_settings(theta, a, b) if between is None else between
        if not self.axes:
            return between + OFFSET
        correlation, drift = self.across(theta, a.depths, b.depths)
        return between * correlation + drift

    def across(self, theta: Array, a: Array, b: Array) -> tuple[Array, Array]:
        """R, and the drift's covariance with the offset's, between two sets of depths."""
        return self.correlation(theta, a[:, None], b), _drift(a) @ _drift(b).T

    def within_settings(self, theta: Array, a: Points) -> Array:
        """The diagonal of `between_settings`."""
        return self.kernel.diagonal(theta[: self._split], a.features) + (
            math.exp(theta[self._split]) if self.axes else 0
        )

    def diagonal(self, theta: Array, a: Points) -> Array:
        """Each point's prior variance, without noise."""
        return self.within_settings(theta, a) + ((_drift(a.depths) ** 2).sum(1) if self.axes else OFFSET)

    def gram(self, theta: Array, a: Points) -> tuple[Array, Pullback]:
        """The covariance of noisy results, and the way to its gradient."""
        between, pull_kernel = self.kernel.gram(theta[: self._split], a.features)
        noise = self.noise(theta)
        if not self.axes:
            out = between + OFFSET
            out.flat[:: len(out) + 1] += noise
            return out, lambda weights: np.append(pull_kernel(weights), noise * weights.trace())

        own = (a.identity[:, None] == a.identity) * math.exp(theta[self._split])
        between = between + own
        # Results share a few depths, so R is computed between those and spread by `member`.
        levels, member = _distinct(a.depths)
        small, slopes = self._by_depth(theta, levels[:, None], levels)
        correlation, drift = member @ small @ member.T, _drift(a.depths)
        out = between * correlation + drift @ drift.T
        out.flat[:: len(out) + 1] += noise

        def pullback(weights: Array) -> Array:
            inner = weights * correlation
            by_axis = np.einsum("ij,ijk->k", (member.T @ (weights * between) @ member) * small, slopes)
            return np.concatenate([pull_kernel(inner), [np.vdot(inner, own)], by_axis, [noise * weights.trace()]])

        return out, pullback


def _distinct(depths: Array) -> tuple[Array, Array]:
    """The distinct rows, and a 0/1 matrix that says which of them each row is."""
    code = (depths * math.pi ** np.arange(depths.shape[1])).sum(1)
    codes, first = np.unique(code, return_index=True)
    return depths[first], (code[:, None] == codes).astype(float)


def _drift(depths: Array) -> Array:
    constant = np.full((len(depths), 1), math.sqrt(OFFSET))
    return np.concatenate([constant, depths * math.sqrt(DRIFT), depths**2 * (math.sqrt(DRIFT) / 4)], axis=1)


def drift_variance(depths: Array) -> Array:
    squared = depths**2
    return OFFSET + DRIFT * (squared + squared**2 / 16).sum(1)
