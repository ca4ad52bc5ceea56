"""Choosing a GP's hyper-parameters: the mode of their posterior, with analytic gradients."""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import Bounds, minimize

from tuner.models.covariance import Covariance, Points
from tuner.models.gp import cholesky
from tuner.space import Array

COLD_STEPS, WARM_STEPS = 40, 12  # likelihood evaluations; a warm start is already near the mode


def neg_log_posterior(theta: Array, covariance: Covariance, points: Points, y: Array) -> tuple[float, Array]:
    """Minus the log of marginal likelihood times prior, up to a constant, and its gradient."""
    matrix, pullback = covariance.gram(theta, points)
    factor = cholesky(matrix)
    weights, _ = lapack.dpotrs(factor, y, lower=True)
    z = (theta - covariance.prior.mean) / covariance.prior.sd
    value = 0.5 * (y @ weights + z @ z) + np.log(factor.diagonal()).sum()
    lower, _ = lapack.dpotri(factor, lower=True, overwrite_c=True)
    sensitivity = lower + lower.T
    sensitivity.flat[:: len(y) + 1] *= 0.5
    sensitivity -= weights[:, None] * weights
    return float(value), 0.5 * pullback(sensitivity) + z / covariance.prior.sd


def fit(covariance: Covariance, points: Points, y: Array, start: Array | None = None) -> Array:
    """The most probable theta near `start`, or near the prior's mean."""
    prior, steps = covariance.prior, COLD_STEPS if start is None else WARM_STEPS
    found = minimize(
        neg_log_posterior,
        prior.mean if start is None else start,
        args=(covariance, points, y),
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(prior.low, prior.high),
        options={"maxfun": steps, "maxiter": steps, "ftol": 1e-4, "gtol": 0.05},
    )
    return found.x if np.isfinite(found.fun) else prior.mean
