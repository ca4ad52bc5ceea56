"""What the engine needs of a model.

Shapes: `rows` is n x `domain.width`, one configuration each. `log_gaps` is n x axes, or 1 x axes for all: the logarithm
of how many times below its top each fidelity axis is, so zeros or None mean full fidelity. `y` has n values of about
unit variance, and lower is better.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from tuner.config import DEFAULT, Config
from tuner.history.state import Hyperparameters
from tuner.space import Array, Domain

PROBES = 3  # configurations at which the sampled look-ahead makes up a high and a low result; each costs two fits
LEAST_MOVE = 0.05  # of the deviation: a sample that shows no move at all must not rule a fidelity out


@dataclass(frozen=True)
class Data:
    """The observations that a surrogate is fitted to."""

    domain: Domain
    rows: Array
    log_gaps: Array
    y: Array
    is_constraint: bool = False
    config: Config = DEFAULT
    cache: dict[Any, Any] = field(default_factory=dict)  # lasts as long as the study, for what is dear to build
    expected_theta: Array | None = None  # of the default kernel, as related runs found it

    def joined(self, rows: Array, log_gaps: Array | None, y: Array) -> Data:
        """With further observations."""
        log_gaps = np.broadcast_to(0.0 if log_gaps is None else log_gaps, (len(rows), self.log_gaps.shape[1]))
        rows, log_gaps = np.vstack([self.rows, rows]), np.vstack([self.log_gaps, log_gaps])
        return replace(self, rows=rows, log_gaps=log_gaps, y=np.append(self.y, y))


class Surrogate(ABC):
    """A kind of model. It holds options only, so that a search can be rebuilt from its history."""

    @abstractmethod
    def fit(self, data: Data, previous: Hyperparameters | None = None, refit: bool = True) -> Posterior:
        """The posterior given `data`. The same arguments must give the same posterior.

        Args:
            data: The observations.
            previous: The `hyperparameters` of the last posterior of this quantity, to start from.
            refit: False if the data have barely grown, or time is short, so that `previous` should serve as it is.
        """

    def can_use(self, data: Data, previous: Hyperparameters) -> bool:
        """False if they were left by another kind of model, so that a refit is due at once."""
        return True


class Posterior(ABC):
    """A fitted model. Only `predict` and `condition` have to be written."""

    data: Data
    noise = 0.0  # the variance of an observation about the function

    @abstractmethod
    def predict(self, rows: Array, log_gaps: Array | None = None) -> tuple[Array, Array]:
        """The function's mean and its standard deviation, which is above 0, at each row."""

    @abstractmethod
    def condition(self, rows: Array, log_gaps: Array | None, y: Array) -> Posterior:
        """A new posterior that has also seen these observations."""

    @property
    def hyperparameters(self) -> Hyperparameters:
        return Hyperparameters()

    @property
    def axes(self) -> int:
        return self.data.log_gaps.shape[1]

    def mean(self, rows: Array, log_gaps: Array | None = None) -> Array:
        return self.predict(rows, log_gaps)[0]

    def with_pending(self, rows: Array, log_gaps: Array | None = None) -> Posterior:
        """The Kriging believer: as if running jobs had returned their expected results."""
        return self.condition(rows, log_gaps, self.mean(rows, log_gaps)) if len(rows) else self

    def look_ahead(self, rows: Array, log_gaps: Array) -> tuple[Array, Array, Array]:
        """The mean and deviation at full fidelity, and the deviation of that mean's move on a result at `log_gaps`.

        By default the move is sampled: as a share of the deviation, once for each fidelity, at a few probes.
        """
        mean, sd = self.predict(rows)
        shares = np.array([self._share_resolved(tuple(each)) for each in np.atleast_2d(log_gaps).tolist()])
        return mean, sd, sd * shares

    @cached_property
    def _shares(self) -> dict[tuple[float, ...], float]:
        return {}

    def _share_resolved(self, log_gap: tuple[float, ...]) -> float:
        if any(log_gap) and log_gap not in self._shares:
            probes, log_gaps = (
                self.data.domain.sample(np.random.default_rng(len(self.data.y)), PROBES),
                np.array([log_gap]),
            )
            mean, sd = self.predict(probes, log_gaps)
            results = mean[:, None] + np.sqrt(sd**2 + self.noise)[:, None] * [1, -1]
            moved = [
                [self.condition(x, log_gaps, y).mean(x) for y in ys[:, None]] for x, ys in zip(probes[:, None], results)
            ]
            share = np.sqrt(np.var(moved, axis=1).sum() / np.sum(self.predict(probes)[1] ** 2))
            self._shares[log_gap] = float(np.clip(share, LEAST_MOVE, 1.0))
        return self._shares.get(log_gap, 1.0)

    def left_out_errors(self) -> Array | None:
        """Each observation less what the others predict of it, if that is cheap to find."""
        return None

    def misfit(self, y: Array) -> float | None:
        """The squared Mahalanobis length of other outputs for the same inputs, by which the warp is chosen."""
        return None
