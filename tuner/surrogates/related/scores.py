"""A model of each related run's scores, all of which are evaluated by one product.

A run's results become their ranks, so scales don't matter. A Gaussian process turns those into a score at full fidelity
for any configuration. The runs share its hyper-parameters, which a few dozen results of one run would not pin down. So
all their means can be interpolated from the same anchors.
"""

from __future__ import annotations

import math
from statistics import mode
from typing import Any

import numpy as np
from scipy.linalg import lapack

from tuner.config import Config
from tuner.history.state import Hyperparameters
from tuner.space import Array, Space
from tuner.surrogates.gp import GP
from tuner.surrogates.gp.posterior import cholesky
from tuner.surrogates.gp.surrogate import GPSurrogate
from tuner.surrogates.interface import Data
from tuner.surrogates.related.placing import Placed

SURROGATE = GPSurrogate(trend=True, choice_counts=True)
JITTER = 1e-4  # anchors may be near copies


class Scores:
    """Called with rows, it gives rows x runs, in deviations of a run's ranks. Lower is better."""

    def __init__(self, runs: list[Placed], space: Space, config: Config) -> None:
        cache: dict[Any, Any] = {}
        data = [_data(run, space, config, cache) for run in runs]
        richest = np.argsort([-len(each.y) for each in data], kind="stable")[: config.related_fits].tolist()
        self.fits = {place: SURROGATE.fit(data[place]) for place in richest}
        self._kernel, self._offset = SURROGATE.make_kernel(data[0]), config.mean_variance
        self.theta = np.mean([gp.theta[: len(self._kernel.prior.mean)] for gp in self.fits.values()], axis=0)
        self.theta[: space.width] += math.log(config.related_scale_factor)

        anchors = _anchors(data, config.related_anchors)
        values = np.stack([self._model(each, place).mean(anchors) for place, each in enumerate(data)], axis=1)
        self._anchors = self._kernel.embed(anchors)
        factor = cholesky(self._basis(anchors) + JITTER * np.eye(len(anchors)))
        self._weights = lapack.dpotrs(factor, values, lower=True)[0]

    def _model(self, data: Data, place: int) -> GP:
        """Noise and trust are those of the fitted runs with as many axes."""
        alike = [gp for gp in self.fits.values() if gp.axes == data.log_gaps.shape[1]]
        if not alike:
            alike = [self.fits.setdefault(place, SURROGATE.fit(data))]
        theta = np.append(self.theta, np.mean([gp.theta[len(self.theta) :] for gp in alike], axis=0))
        trust = mode(gp.covariance.trust for gp in ([self.fits[place]] if place in self.fits else alike))
        return SURROGATE.fit(data, Hyperparameters(theta.tolist(), trust=trust), refit=False)

    def _basis(self, rows: Array) -> Array:
        return self._kernel.matrix(self.theta, self._kernel.embed(rows), self._anchors) + self._offset

    def __call__(self, rows: Array) -> Array:
        return self._basis(rows) @ self._weights


def _data(run: Placed, space: Space, config: Config, cache: dict[Any, Any]) -> Data:
    """Best first. Of too many results, the best and an even spread of the rest."""
    results, half, ordered = run.results, config.related_observations // 2, np.sort(run.results.values)
    ranks = (ordered.searchsorted(results.values) + ordered.searchsorted(results.values, "right")) / (2 * len(ordered))
    y = (ranks - 0.5) * math.sqrt(12) - config.related_pessimism
    order = np.lexsort((y, results.is_cheap))
    if len(order) > 2 * half:
        order = np.append(order[:half], order[np.linspace(half, len(order) - 1, half).astype(int)])
    return Data(space, run.rows[results.trials[order]], results.log_gaps[order], y[order], False, config, cache)


def _anchors(data: list[Data], most: int) -> Array:
    """Distinct trials of the runs: up to a quarter are their best, and the others are random."""
    rows = np.vstack([each.rows for each in data])
    is_leader = np.concatenate([np.arange(len(each.y)) for each in data]) < max(1, most // 4 // len(data))
    rows = rows[np.lexsort((np.random.default_rng(0).random(len(rows)), ~is_leader))]
    first = np.unique(np.nan_to_num(rows, nan=-9), axis=0, return_index=True)[1]
    return rows[np.sort(first)[:most]]
