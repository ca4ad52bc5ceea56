"""What a training will cost."""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from tuner.models.gp import cholesky
from tuner.space import Array, Domain

SCATTER = 0.1  # variance of log cost around the model: sets how fast evidence overrides the prior
SETTING_VARIANCE, DEPTH_VARIANCE = 0.5, 0.1  # prior variances of the coefficients


class CostModel:
    """Bayesian linear regression of log cost on a setting's features and on the depths of the work done.

    It starts from cost in proportion to every fidelity axis, and learns overheads as departures from that.
    """

    def __init__(self, domain: Domain, rows: Array, depths: Array, costs: Array) -> None:
        self.domain = domain
        features = domain.features(rows)
        self._width, axes = features.shape[1], depths.shape[1]
        design = np.hstack([features, _terms(depths)])
        variance = np.repeat([SETTING_VARIANCE, 1e4, DEPTH_VARIANCE], [self._width, 1, 2 * axes])
        floor = 1e-6 * costs.max() if costs.any() else 1.0  # a free result must not look infinitely cheap
        target = np.log(np.maximum(costs, floor)) + depths.sum(1)
        precision = design.T @ design + np.diag(SCATTER / variance)
        self._weights, _ = lapack.dpotrs(cholesky(precision), design.T @ target, lower=True)

    def log_cost(self, rows: Array, depths: Array) -> Array:
        """`depths` has a row for each setting, or one for all."""
        depths = np.atleast_2d(depths)
        by_depth = _terms(depths) @ self._weights[self._width :] - depths.sum(1)
        return self.domain.features(rows) @ self._weights[: self._width] + np.minimum(
            by_depth, self._weights[self._width]
        )


def _terms(depths: Array) -> Array:
    return np.concatenate([np.ones((len(depths), 1)), depths, depths**2 / 6], axis=1)
