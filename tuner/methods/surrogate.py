"""A user's own model in the GP's place."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from tuner.models import Covariance
from tuner.models.warp import FIRST_BEND, Warp
from tuner.policy.beliefs import Beliefs
from tuner.space import Array, Domain

Predictor = Callable[[Array], tuple[Array, Array]]  # features -> mean, standard deviation
Surrogate = Callable[[Array, Array, np.random.Generator], Predictor]  # features, scores, generator

MIN_SD = 1e-6  # trees that all agree give 0, and acquisitions divide by it


class Fitted:
    """As much of a GP as feasibility, recommendations and `Bayesian` use. Depths are a feature like any other."""

    def __init__(self, surrogate: Surrogate, domain: Domain, rows: Array, depths: Array, y: Array) -> None:
        self._surrogate, self._domain, self._rows, self._depths, self.y = surrogate, domain, rows, depths, y
        self.covariance = SimpleNamespace(axes=depths.shape[1])
        self._predict = surrogate(self._features(rows, depths), y, np.random.default_rng(len(y)))

    def _features(self, rows: Array, depths: Array | None) -> Array:
        depths = np.broadcast_to(0.0 if depths is None else depths, (len(rows), self.covariance.axes))
        return np.hstack([self._domain.features(rows), depths])

    def predict(self, rows: Array, depths: Array | None = None) -> tuple[Array, Array]:
        answer = self._predict(self._features(rows, depths))
        if not (isinstance(answer, tuple | list) and [np.shape(part) for part in answer] == [(len(rows),)] * 2):
            raise ValueError(f"a surrogate must predict (mean, sd), each with one number for each of {len(rows)} rows")
        if not np.isfinite(answer).all():
            raise ValueError("the surrogate predicted a mean or an sd that is NaN or infinite")
        return np.asarray(answer[0], float), np.maximum(answer[1], MIN_SD)

    def mean(self, rows: Array, depths: Array | None = None) -> Array:
        return self.predict(rows, depths)[0]

    def with_pending(self, rows: Array, depths: Array) -> Fitted:
        if not len(rows):
            return self
        data = zip((self._rows, self._depths, self.y), (rows, depths, self.mean(rows, depths)))
        return Fitted(self._surrogate, self._domain, *map(np.concatenate, data))


class SurrogateBeliefs(Beliefs):
    surrogate: Surrogate

    def regress(
        self,
        name: str,
        count: int,
        covariance: Covariance,
        settings: Array,
        depths: Array,
        values: Array,
        limit: float | None = None,
    ) -> tuple[Any, Warp]:
        warp = Warp.of(values, FIRST_BEND, limit)
        return Fitted(
            self.surrogate, self.problem.domain, self.history.rows.array[settings], depths, warp(values)
        ), warp
