"""The covariance of results over (configuration x, log fidelity gaps z).

    cov = (k(x, x') + nugget [x = x']) R(z, z') + curve(z)' curve(z'),  plus noise on the diagonal

k is the kernel over configurations. R is a Matern-3/2 correlation on each axis, smooth enough that a trial which is
still improving fast is expected to overtake one that has flattened; the product form is that of Kandasamy, Dasarathy,
Schneider and Póczos (2017). The nugget is the part of a trial's score that its neighbours don't predict, but its own
cheap results do. curve(z) = (1, z, z^2), scaled, is the constant mean and the learning curve that all trials share.

`trust` multiplies R between full fidelity and every other: 0 says that cheap results are unrelated to full ones, and -1
that they order trials backwards. Full results then have a constant of their own.

theta: the kernel's, then log nugget and a log length-scale for each axis (only with fidelity axes), then log noise.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tuner.config import DEFAULT, Config
from tuner.space import Array
from tuner.surrogates.gp.kernels import Kernel, Prior, Pullback


class Points(NamedTuple):
    """Configurations as the kernel wants them, with their log gaps, and a number that is equal for equal ones."""

    features: Array
    log_gaps: Array
    identity: Array

    def at(self, log_gaps: Array) -> Points:
        return self._replace(log_gaps=log_gaps)

    def joined(self, other: Points) -> Points:
        other = other.at(np.broadcast_to(other.log_gaps, (len(other.features), self.log_gaps.shape[1])))
        return Points(*(np.concatenate(pair) for pair in zip(self, other)))


class Covariance:
    def __init__(
        self, kernel: Kernel, axes: int = 0, config: Config = DEFAULT, is_constraint: bool = False, trust: int = 1
    ) -> None:
        self.kernel, self.axes, self.config, self.trust = kernel, axes, config, trust
        self._split, self.offset = len(kernel.prior.mean), config.mean_variance
        self._slope_variance = config.constraint_curve_variance if is_constraint else config.curve_variance
        scale = config.fidelity_length_scale
        scale = scale._replace(median=config.constraint_fidelity_scale) if is_constraint else scale
        fidelity = [Prior.log_normal(*config.nugget), Prior.log_normal(*scale, axes)] if axes else []
        self.prior = Prior.join([kernel.prior, *fidelity, Prior.log_normal(*config.noise)])

    def points(self, rows: Array, log_gaps: Array | None = None) -> Points:
        """`log_gaps` has a row for each configuration, or one for all; None is full fidelity."""
        log_gaps = np.zeros((1, self.axes)) if log_gaps is None else np.atleast_2d(log_gaps)
        identity = np.zeros(0)
        if self.axes:
            identity = (np.fmax(rows, -9.0) * np.sqrt(np.arange(2, rows.shape[1] + 2) + math.pi)).sum(1)
        return Points(self.kernel.embed(rows), log_gaps, identity)

    def noise(self, theta: Array) -> float:
        return math.exp(theta[-1])

    def nugget(self, theta: Array) -> float:
        return math.exp(theta[self._split]) if self.axes else 0.0

    def correlation(self, theta: Array, a: Array, b: Array) -> Array:
        """R between fidelities; the last dimension of each is the axes, and the others broadcast."""
        return self._by_gap(theta, a, b)[0]

    def _by_gap(self, theta: Array, a: Array, b: Array) -> tuple[Array, Array]:
        """R, and the slope of its logarithm in each axis's log length-scale."""
        gaps = np.abs(a - b) * (math.sqrt(3) * np.exp(-theta[self._split + 1 : -1]))
        correlation = ((1 + gaps) * np.exp(-gaps)).prod(-1)
        if self.trust != 1:
            correlation = correlation * np.where(a.any(-1) == b.any(-1), 1, self.trust)
        return correlation, gaps * gaps / (1 + gaps)

    def between_settings(self, theta: Array, a: Points, b: Points) -> Array:
        out = self.kernel.matrix(theta[: self._split], a.features, b.features)
        if self.axes:
            out[a.identity[:, None] == b.identity] += self.nugget(theta)
        return out

    def matrix(self, theta: Array, a: Points, b: Points, between: Array | None = None) -> Array:
        """`between` saves computing `between_settings` again for the same configurations at other fidelities."""
        between = self.between_settings(theta, a, b) if between is None else between
        if not self.axes:
            return between + self.offset
        correlation, curve = self.across(theta, a.log_gaps, b.log_gaps)
        return between * correlation + curve

    def across(self, theta: Array, a: Array, b: Array) -> tuple[Array, Array]:
        """R, and the shared curve's covariance, between two sets of fidelities."""
        return self.correlation(theta, a[:, None], b), self._curve(a) @ self._curve(b).T

    def within_settings(self, theta: Array, a: Points) -> Array:
        """The diagonal of `between_settings`."""
        return self.kernel.diagonal(theta[: self._split], a.features) + self.nugget(theta)

    def diagonal(self, theta: Array, a: Points) -> Array:
        """Each point's prior variance, without noise."""
        return self.within_settings(theta, a) + (self.curve_variance(a.log_gaps) if self.axes else self.offset)

    def gram(self, theta: Array, a: Points) -> tuple[Array, Pullback]:
        """The covariance of noisy results, and the way to its gradient."""
        between, pull_kernel = self.kernel.gram(theta[: self._split], a.features)
        noise = self.noise(theta)
        if not self.axes:
            out = between + self.offset
            out.flat[:: len(out) + 1] += noise
            return out, lambda weights: np.append(pull_kernel(weights), noise * weights.trace())

        nugget = (a.identity[:, None] == a.identity) * self.nugget(theta)
        between = between + nugget
        # Results share a few fidelities, so R is computed between those and spread by `member`.
        levels, member = _distinct(a.log_gaps)
        small, slopes = self._by_gap(theta, levels[:, None], levels)
        correlation, curve = member @ small @ member.T, self._curve(a.log_gaps)
        out = between * correlation + curve @ curve.T
        out.flat[:: len(out) + 1] += noise

        def pullback(weights: Array) -> Array:
            inner = weights * correlation
            by_axis = np.einsum("ij,ijk->k", (member.T @ (weights * between) @ member) * small, slopes)
            return np.concatenate([pull_kernel(inner), [np.vdot(inner, nugget)], by_axis, [noise * weights.trace()]])

        return out, pullback

    def _curve(self, log_gaps: Array) -> Array:
        constant, slope = np.full((len(log_gaps), 1), math.sqrt(self.offset)), math.sqrt(self._slope_variance)
        own = [] if self.trust == 1 else [~log_gaps.any(1, keepdims=True)]
        return np.concatenate([constant, log_gaps * slope, log_gaps**2 * (slope / 4), *own], axis=1)

    def curve_variance(self, log_gaps: Array) -> Array:
        return np.square(self._curve(log_gaps)).sum(1)


def _distinct(log_gaps: Array) -> tuple[Array, Array]:
    """The distinct rows, and a 0/1 matrix that says which of them each row is."""
    code = (log_gaps * math.pi ** np.arange(log_gaps.shape[1])).sum(1)
    codes, first = np.unique(code, return_index=True)
    return log_gaps[first], (code[:, None] == codes).astype(float)
