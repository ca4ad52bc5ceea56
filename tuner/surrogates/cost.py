"""What a training will cost: overhead + exp(w' (features, 1, z, z^2 / 6) - sum of z), at log fidelity gaps z.

w is a ridge regression's, for each of a few overheads, of which the one that fits best is kept.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from tuner.config import DEFAULT, Config
from tuner.history import History, Observations
from tuner.space import Array, Domain
from tuner.surrogates.gp.posterior import cholesky


class CostModel:
    """A fixed overhead, plus a part whose logarithm is linear in a trial's features and the log gaps of the work.

    Before any evidence, that part is in proportion to every fidelity axis, or has the weights `prior`.
    """

    def __init__(
        self,
        domain: Domain,
        rows: Array,
        log_gaps: Array,
        costs: Array,
        config: Config = DEFAULT,
        prior: Array | None = None,
    ) -> None:
        self.domain, features, axes = domain, domain.features(rows), log_gaps.shape[1]
        self._width, design = features.shape[1], np.hstack([features, _terms(log_gaps)])
        self.weights = np.zeros(design.shape[1]) if prior is None else prior.copy()
        expected = (design @ self.weights - log_gaps.sum(1))[:, None]
        # An untried choice keeps its weight, and there may be thousands.
        seen = np.append(features.any(0), np.ones(1 + 2 * axes, bool))
        variances = [config.cost_parameter_variance, 1e4, config.cost_fidelity_variance]
        design, shrinkage = (
            design[:, seen],
            config.cost_scatter / np.repeat(variances, [self._width, 1, 2 * axes])[seen],
        )
        costs = np.maximum(costs, 1e-6 * costs.max() if costs.any() else 1.0)[:, None]  # nothing is quite free
        overheads = np.maximum(np.array(config.overheads) * (costs.min() if len(costs) else 0.0), 1e-300)
        factor = cholesky(design.T @ design + np.diag(shrinkage))
        weights, _ = lapack.dpotrs(factor, design.T @ (np.log(costs - overheads) - expected), lower=True)
        errors = np.logaddexp(design @ weights + expected, np.log(overheads)) - np.log(costs)
        # An overhead needs evidence.
        best = int(((errors**2).sum(0) + config.cost_scatter * np.array(config.overheads)).argmin())
        self.weights[seen] += weights[:, best]
        self._log_overhead = np.log(overheads[best])

    @classmethod
    def of(
        cls, history: History, costs: Observations, config: Config = DEFAULT, prior: Array | None = None
    ) -> CostModel:
        return cls(
            history.problem.domain, history.rows.array[costs.trials], costs.log_gaps, costs.values, config, prior
        )

    def log_costs(self, rows: Array, log_gaps: Array) -> tuple[Array, Array]:
        """At `log_gaps`, which has a row for each trial or one for all, and at full fidelity."""
        log_gaps, weights = np.atleast_2d(log_gaps), self.weights
        full = self.domain.features(rows) @ weights[: self._width] + weights[self._width]
        share = np.minimum(_terms(log_gaps)[:, 1:] @ weights[self._width + 1 :] - log_gaps.sum(1), 0.0)
        return np.logaddexp(full + share, self._log_overhead), np.logaddexp(full, self._log_overhead)

    def log_cost(self, rows: Array, log_gaps: Array) -> Array:
        return self.log_costs(rows, log_gaps)[0]


def _terms(log_gaps: Array) -> Array:
    return np.concatenate([np.ones((len(log_gaps), 1)), log_gaps, log_gaps**2 / 6], axis=1)
