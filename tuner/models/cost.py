"""What a training will cost."""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from tuner.models.gp import cholesky
from tuner.space import Array, Domain

SCATTER = 0.1  # variance of log cost around the model: sets how fast evidence overrides the prior
SETTING_VARIANCE, DEPTH_VARIANCE = 2.0, 0.1  # prior variances of the coefficients
OVERHEADS = np.array([0.0, 0.5, 0.8, 0.95])  # tried, as shares of the cheapest job


class CostModel:
    """A fixed overhead, plus a part whose logarithm is linear in a setting's features and the depths of the work.

    Before any evidence, that part is in proportion to every fidelity axis.
    """

    def __init__(self, domain: Domain, rows: Array, depths: Array, costs: Array) -> None:
        self.domain = domain
        features = domain.features(rows)
        self._width, axes = features.shape[1], depths.shape[1]
        design = np.hstack([features, _terms(depths)])
        shrinkage = SCATTER / np.repeat([SETTING_VARIANCE, 1e4, DEPTH_VARIANCE], [self._width, 1, 2 * axes])
        costs = np.maximum(costs, 1e-6 * costs.max() if costs.any() else 1.0)[:, None]  # nothing is quite free
        overheads = np.maximum(OVERHEADS * (costs.min() if len(costs) else 0.0), 1e-300)
        proportional = -depths.sum(1, keepdims=True)
        factor = cholesky(design.T @ design + np.diag(shrinkage))
        weights, _ = lapack.dpotrs(factor, design.T @ (np.log(costs - overheads) - proportional), lower=True)
        errors = np.logaddexp(design @ weights + proportional, np.log(overheads)) - np.log(costs)
        best = int(((errors**2).sum(0) + SCATTER * OVERHEADS).argmin())  # an overhead needs evidence
        self._weights, self._log_overhead = weights[:, best], np.log(overheads[best])

    def log_costs(self, rows: Array, depths: Array) -> tuple[Array, Array]:
        """At `depths`, which has a row for each setting or one for all, and at full fidelity."""
        depths, weights = np.atleast_2d(depths), self._weights
        full = self.domain.features(rows) @ weights[: self._width] + weights[self._width]
        share = np.minimum(_terms(depths)[:, 1:] @ weights[self._width + 1 :] - depths.sum(1), 0.0)
        return np.logaddexp(full + share, self._log_overhead), np.logaddexp(full, self._log_overhead)

    def log_cost(self, rows: Array, depths: Array) -> Array:
        return self.log_costs(rows, depths)[0]


def _terms(depths: Array) -> Array:
    return np.concatenate([np.ones((len(depths), 1)), depths, depths**2 / 6], axis=1)
