"""Choosing a GP's hyper-parameters: the mode of their posterior, with analytic gradients.

With K the n x n covariance at theta and w = K^-1 y, the slope of minus the log marginal likelihood in K is
(K^-1 - w w') / 2 (Rasmussen and Williams, 2006, section 5.4), which the covariance's pullback takes to theta.
"""

from __future__ import annotations

import logging
from functools import partial

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import Bounds, minimize

from tuner.space import Array
from tuner.surrogates.gp.covariance import Covariance, Points
from tuner.surrogates.gp.posterior import cholesky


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


def log_evidence(covariance: Covariance, theta: Array, points: Points, y: Array) -> float:
    """The log marginal likelihood at the best overall scale, up to a constant. So `theta` may be another model's."""
    factor = cholesky(covariance.gram(theta, points)[0])
    white, _ = lapack.dtrtrs(factor, y, lower=True)
    return float(-0.5 * len(y) * np.log(white @ white + 1e-12) - np.log(factor.diagonal()).sum())


def fit(covariance: Covariance, points: Points, y: Array, start: Array | None = None) -> Array:
    """The most probable theta near `start`, or near the prior's mean."""
    prior, config = covariance.prior, covariance.config
    starts, steps = ([prior.mean], config.cold_fit_steps) if start is None else ([start], config.warm_fit_steps)
    if start is None and len(y) > 2 * len(prior.mean):
        starts.append(prior.mean - prior.sd)  # many results in a small region have a mode that calls them all noise
    options = {"maxfun": steps, "maxiter": steps, "ftol": 1e-4, "gtol": 0.05}
    descend = partial(minimize, neg_log_posterior, args=(covariance, points, y), jac=True, method="L-BFGS-B")
    ends = [descend(each, bounds=Bounds(prior.low, prior.high), options=options) for each in starts]
    found = min(ends, key=lambda end: end.fun)
    if np.isfinite(found.fun):
        return found.x
    logging.getLogger(__name__).warning(
        "The likelihood of %d results is not finite; the prior is used instead.", len(y)
    )
    return prior.mean
