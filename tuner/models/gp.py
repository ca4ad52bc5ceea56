"""The Gaussian process posterior, for given hyper-parameters."""

from __future__ import annotations

import copy

import numpy as np
from scipy.linalg import blas, lapack

from tuner.models.covariance import Covariance, Points, drift_variance
from tuner.space import Array

MIN_VARIANCE = 1e-12  # rounding can take a variance below zero


def cholesky(matrix: Array) -> Array:
    """The lower factor. If the matrix is singular or indefinite, its eigenvalues are raised until it isn't."""
    factor, failed = lapack.dpotrf(matrix.T, lower=True, clean=True)
    if failed:
        values, vectors = np.linalg.eigh(matrix)
        floor = max(-values[0], 1e-8 * abs(values[-1]), MIN_VARIANCE)
        factor, _ = lapack.dpotrf((vectors * np.maximum(values, floor)) @ vectors.T, lower=True, clean=True)
    return factor


def _inverse_factor(matrix: Array) -> Array:
    return lapack.dtrtri(cholesky(matrix), lower=True, overwrite_c=True)[0]


class GP:
    """A zero-mean GP conditioned on `y` at `points`. Predictions are of the function, without noise."""

    def __init__(self, covariance: Covariance, theta: Array, points: Points, y: Array) -> None:
        self.covariance, self.theta, self.points = covariance, theta, points
        self.noise = covariance.noise(theta)
        self.whitener = _inverse_factor(covariance.gram(theta, points)[0])
        self._last_towards: tuple[bytes, tuple[Array, Array]] | None = None
        self._observe(y)

    def _observe(self, y: Array) -> None:
        self.y = y
        self.weights = self.whitener.T @ (self.whitener @ y)  # the inverse covariance times y

    def with_outputs(self, y: Array) -> GP:
        """The same inputs and factorisation, with other results."""
        other = copy.copy(self)
        other._observe(y)
        return other

    def with_pending(self, rows: Array, depths: Array | None = None) -> GP:
        """As if running jobs had returned their expected results: less variance, the same mean."""
        if not len(rows):
            return self
        extra = self.covariance.points(rows, depths)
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

    def mean(self, rows: Array, depths: Array | None = None) -> Array:
        return self.cross(self.covariance.points(rows, depths)) @ self.weights

    def predict(self, rows: Array, depths: Array | None = None) -> tuple[Array, Array]:
        """The mean and standard deviation at each row."""
        points = self.covariance.points(rows, depths)
        cross = self.cross(points)
        mean = cross @ self.weights
        return mean, np.sqrt(np.maximum(self.variance(points, self.whiten(cross)), MIN_VARIANCE))

    def variance(self, points: Points, white: Array) -> Array:
        """The posterior variance, given the points' whitened `cross`. Rounding can take it below zero."""
        return self.covariance.diagonal(self.theta, points) - np.einsum("ij,ij->i", white, white)

    def between(self, a: Array, b: Array, depths_a: Array | None = None, depths_b: Array | None = None) -> Array:
        """The posterior covariance between two sets of rows."""
        first, second = self.covariance.points(a, depths_a), self.covariance.points(b, depths_b)
        explained = self.whiten(self.cross(first)) @ self.whiten(self.cross(second)).T
        return self.covariance.matrix(self.theta, first, second) - explained

    def look_ahead(self, rows: Array, depths: Array) -> tuple[Array, Array, Array]:
        """The mean and deviation at full fidelity, and how far a result at `depths` would move that mean (its sd)."""
        covariance, points, depths = self.covariance, self.covariance.points(rows), np.atleast_2d(depths)
        correlation, drift = self._towards(depths)
        between = covariance.between_settings(self.theta, points, self.points)
        cross = between * correlation[0, :-1] + drift[0, :-1]
        mean = cross @ self.weights
        top, low = self.whiten(cross), self.whiten(between * correlation[1:, :-1] + drift[1:, :-1])
        within = covariance.within_settings(self.theta, points)
        variance_top = within + drift[0, -1] - np.einsum("ij,ij->i", top, top)
        variance_low = within + drift_variance(depths) - np.einsum("ij,ij->i", low, low)
        shared = within * correlation[1:, -1] + drift[1:, -1] - np.einsum("ij,ij->i", top, low)
        move = np.abs(shared) / np.sqrt(np.maximum(variance_low, 0.0) + self.noise)
        return mean, np.sqrt(np.maximum(variance_top, MIN_VARIANCE)), np.maximum(move, MIN_VARIANCE)

    def _towards(self, depths: Array) -> tuple[Array, Array]:
        """`Covariance.across` from (full fidelity, `depths`) to (the data, full fidelity). A search asks repeatedly."""
        if self._last_towards is None or self._last_towards[0] != depths.tobytes():
            top = np.zeros((1, self.covariance.axes))
            ends = np.concatenate([top, depths]), np.concatenate([self.points.depths, top])
            self._last_towards = depths.tobytes(), self.covariance.across(self.theta, *ends)
        return self._last_towards[1]
