"""A user's own model, given as one function."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tuner.history.state import Hyperparameters
from tuner.space import Array
from tuner.surrogates.interface import Data, Posterior, Surrogate

Predictor = Callable[[Array], tuple[Array, Array]]  # features -> mean, standard deviation
Regressor = Callable[[Array, Array, np.random.Generator], Predictor]  # features, scores, generator

MIN_SD = 1e-6  # trees that all agree give 0, and acquisitions divide by it


@dataclass(frozen=True)
class FunctionSurrogate(Surrogate):
    """`regressor(x, y, rng)` returns a function from features to (mean, sd). Log fidelity gaps come last in x."""

    regressor: Regressor

    def fit(self, data: Data, previous: Hyperparameters | None = None, refit: bool = True) -> Posterior:
        return _Fitted(self.regressor, data)


class _Fitted(Posterior):
    def __init__(self, regressor: Regressor, data: Data) -> None:
        self._regressor, self.data = regressor, data
        self._predict = regressor(self._features(data.rows, data.log_gaps), data.y, np.random.default_rng(len(data.y)))

    def _features(self, rows: Array, log_gaps: Array | None) -> Array:
        log_gaps = np.broadcast_to(0.0 if log_gaps is None else log_gaps, (len(rows), self.axes))
        return np.hstack([self.data.domain.features(rows), log_gaps])

    def predict(self, rows: Array, log_gaps: Array | None = None) -> tuple[Array, Array]:
        answer = self._predict(self._features(rows, log_gaps))
        if not (isinstance(answer, tuple | list) and [np.shape(part) for part in answer] == [(len(rows),)] * 2):
            raise ValueError(f"a surrogate must predict (mean, sd), each with one number for each of {len(rows)} rows")
        if not np.isfinite(np.array(answer)).all():
            raise ValueError("the surrogate predicted a mean or an sd that is NaN or infinite")
        return np.asarray(answer[0], float), np.maximum(answer[1], MIN_SD)

    def condition(self, rows: Array, log_gaps: Array | None, y: Array) -> Posterior:
        return _Fitted(self._regressor, self.data.joined(rows, log_gaps, y))
