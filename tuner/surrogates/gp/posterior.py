"""The Gaussian process posterior, for given hyper-parameters (Rasmussen and Williams, 2006, chapter 2).

With K the n x n covariance of the noisy observations y, and K = L L': `whitener` is the inverse of L, `weights` is
K^-1 y, and `cross` is the m x n prior covariance of m new points with the data. Then the mean is cross @ weights, and
the variance is the prior's less the squared length of each row of cross @ whitener'.
"""

from __future__ import annotations

import copy
import logging

import numpy as np
from scipy.linalg import blas, lapack

from tuner.history.state import Hyperparameters
from tuner.space import Array
from tuner.surrogates.gp.covariance import Covariance, Points
from tuner.surrogates.interface import Posterior

MIN_VARIANCE = 1e-12  # rounding can take a variance below zero


def cholesky(matrix: Array) -> Array:
    """The lower factor. If the matrix is singular or indefinite, its eigenvalues are raised until it isn't."""
    factor, failed = lapack.dpotrf(matrix.T, lower=True, clean=True)
    if failed:
        logging.getLogger(__name__).info(
            "A matrix of order %d is not positive definite; its eigenvalues were raised.", len(matrix)
        )
        values, vectors = np.linalg.eigh(matrix)
        floor = max(-values[0], 1e-8 * abs(values[-1]), MIN_VARIANCE)
        factor, _ = lapack.dpotrf((vectors * np.maximum(values, floor)) @ vectors.T, lower=True, clean=True)
    return factor


def _inverse_factor(matrix: Array) -> Array:
    return lapack.dtrtri(cholesky(matrix), lower=True, overwrite_c=True)[0]


class GP(Posterior):
    """A zero-mean GP conditioned on `y` at `points`. Predictions are of the function, without noise."""

    groups: list[list[int]] | None = None  # of an additive kernel
    doubt = 0.0  # the chance that cheap results don't foretell full ones, if it was weighed

    def __init__(self, covariance: Covariance, theta: Array, points: Points, y: Array) -> None:
        self.covariance, self.theta, self.points = covariance, theta, points
        self.noise = covariance.noise(theta)
        self.whitener = _inverse_factor(covariance.gram(theta, points)[0])
        self._last_towards: tuple[bytes, tuple[Array, Array]] | None = None
        self._observe(y)

    def _observe(self, y: Array) -> None:
        self.y = y
        self.weights = self.whitener.T @ (self.whitener @ y)  # the inverse covariance times y

    @property
    def hyperparameters(self) -> Hyperparameters:
        return Hyperparameters(self.theta.tolist(), self.groups, self.covariance.trust, self.doubt)

    @property
    def axes(self) -> int:
        return self.covariance.axes

    def left_out_errors(self) -> Array:
        return self.weights / (self.whitener**2).sum(0)

    def misfit(self, y: Array) -> float:
        white = self.whitener @ y
        return float(white @ white)

    def condition(self, rows: Array, log_gaps: Array | None, y: Array) -> GP:
        return self.with_pending(rows, log_gaps).with_outputs(np.append(self.y, y))

    def with_outputs(self, y: Array) -> GP:
        """The same inputs and factorisation, with other results."""
        other = copy.copy(self)
        other._observe(y)
        return other

    def with_pending(self, rows: Array, log_gaps: Array | None = None) -> GP:
        if not len(rows):
            return self
        extra = self.covariance.points(rows, log_gaps)
        cross = self.cross(extra)
        y, white = np.concatenate([self.y, cross @ self.weights]), self.whiten(cross)
        # The factorisation grows by a block, which costs far less than making it again.
        unexplained = self.covariance.matrix(self.theta, extra, extra) - white @ white.T
        corner = _inverse_factor(unexplained + self.noise * np.eye(len(rows)))
        other, known = copy.copy(self), len(self.y)
        other.points, other._last_towards = self.points.joined(extra), None
        other.whitener = np.zeros((len(y), len(y)), order="F")
        other.whitener[:known, :known], other.whitener[known:, known:] = self.whitener, corner
        other.whitener[known:, :known] = -corner @ (white @ self.whitener)
        other.y, other.weights = y, np.concatenate([self.weights, np.zeros(len(rows))])
        return other

    def cross(self, points: Points, between: Array | None = None) -> Array:
        """The prior covariance between `points` and the data."""
        return self.covariance.matrix(self.theta, points, self.points, between)

    def whiten(self, cross: Array) -> Array:
        """Overwrites `cross` with rows whose inner products are the covariance that the data explain."""
        return blas.dtrmm(1.0, self.whitener, cross.T, lower=True, overwrite_b=True).T

    def mean(self, rows: Array, log_gaps: Array | None = None) -> Array:
        return self.cross(self.covariance.points(rows, log_gaps)) @ self.weights

    def predict(self, rows: Array, log_gaps: Array | None = None) -> tuple[Array, Array]:
        points = self.covariance.points(rows, log_gaps)
        cross = self.cross(points)
        mean = cross @ self.weights
        return mean, np.sqrt(np.maximum(self.variance(points, self.whiten(cross)), MIN_VARIANCE))

    def variance(self, points: Points, white: Array) -> Array:
        """The posterior variance, given the points' whitened `cross`. Rounding can take it below zero."""
        return self.covariance.diagonal(self.theta, points) - np.einsum("ij,ij->i", white, white)

    def between(self, a: Array, b: Array, log_gaps_a: Array | None = None, log_gaps_b: Array | None = None) -> Array:
        """The posterior covariance between two sets of rows."""
        first, second = self.covariance.points(a, log_gaps_a), self.covariance.points(b, log_gaps_b)
        explained = self.whiten(self.cross(first)) @ self.whiten(self.cross(second)).T
        return self.covariance.matrix(self.theta, first, second) - explained

    def look_ahead(self, rows: Array, log_gaps: Array) -> tuple[Array, Array, Array]:
        """Exact: the move is |cov(top, low)| / sqrt(var(low) + noise), as in the knowledge gradient.

        An untried row's nugget is left out of it, or near copies of the best trial would always promise a new gain.
        """
        covariance, points, log_gaps = self.covariance, self.covariance.points(rows), np.atleast_2d(log_gaps)
        correlation, curve = self._towards(log_gaps)
        between = covariance.between_settings(self.theta, points, self.points)
        cross = between * correlation[0, :-1] + curve[0, :-1]
        mean = cross @ self.weights
        top, low = self.whiten(cross), self.whiten(between * correlation[1:, :-1] + curve[1:, :-1])
        within = covariance.within_settings(self.theta, points)
        variance_top = within + curve[0, -1] - np.einsum("ij,ij->i", top, top)
        variance_low = within + covariance.curve_variance(log_gaps) - np.einsum("ij,ij->i", low, low)
        is_untried = ~(points.identity[:, None] == self.points.identity).any(1)
        shared = (within - covariance.nugget(self.theta) * is_untried) * correlation[1:, -1]
        shared += curve[1:, -1] - np.einsum("ij,ij->i", top, low)
        move = np.abs(shared) / np.sqrt(np.maximum(variance_low, 0.0) + self.noise)
        return mean, np.sqrt(np.maximum(variance_top, MIN_VARIANCE)), np.maximum(move, MIN_VARIANCE)

    def _towards(self, log_gaps: Array) -> tuple[Array, Array]:
        """`Covariance.across` from (the top, `log_gaps`) to (the data, the top). A search asks repeatedly."""
        if self._last_towards is None or self._last_towards[0] != log_gaps.tobytes():
            top = np.zeros((1, self.covariance.axes))
            ends = np.concatenate([top, log_gaps]), np.concatenate([self.points.log_gaps, top])
            self._last_towards = log_gaps.tobytes(), self.covariance.across(self.theta, *ends)
        return self._last_towards[1]
