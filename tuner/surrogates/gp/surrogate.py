"""Gaussian processes behind the surrogate interface."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from tuner.history.state import Hyperparameters
from tuner.space import Array, Space
from tuner.surrogates.gp.additive import AdditiveKernel, Groups, families, learn_groups
from tuner.surrogates.gp.covariance import Covariance
from tuner.surrogates.gp.fit import fit, log_evidence
from tuner.surrogates.gp.kernels import Kernel, SpaceKernel
from tuner.surrogates.gp.posterior import GP
from tuner.surrogates.interface import Data, Surrogate


@dataclass(frozen=True)
class GPSurrogate(Surrogate):
    """A Gaussian process over (configuration, fidelity), with the most probable hyper-parameters.

    Args:
        kernel: "matern52" or "se". A domain with a kernel of its own keeps that, and ignores the next two as well.
        trend: Add a smooth trend in each parameter.
        choice_counts: Add an input for parameters with the same choices: how often each is taken.
        learns_trust: At each refit, weigh whether cheap results foretell full ones, say nothing, or say the opposite.
    """

    kernel: str = "matern52"
    trend: bool = False
    choice_counts: bool = False
    learns_trust: bool = True

    def make_kernel(self, data: Data) -> Kernel:
        space: Any = data.domain
        kernel = space.kernel() or SpaceKernel(space, self.kernel, None, self.trend, self.choice_counts, data.config)
        if data.expected_theta is not None and self.trend and self.choice_counts:
            kernel.prior = kernel.prior._replace(mean=data.expected_theta.clip(kernel.prior.low, kernel.prior.high))
        return kernel

    def _covariance(self, data: Data, trust: int = 1) -> Covariance:
        key = self, data.log_gaps.shape[1], data.is_constraint, data.expected_theta is None, trust
        if key not in data.cache:
            kernel = self.make_kernel(data) if trust == 1 else self._covariance(data).kernel
            data.cache[key] = _over_fidelities(kernel, data, trust)
        return data.cache[key]

    def can_use(self, data: Data, previous: Hyperparameters) -> bool:
        return len(previous.theta) == len(self._covariance(data).prior.mean)

    def fit(self, data: Data, previous: Hyperparameters | None = None, refit: bool = True) -> GP:
        is_cheap, odds = data.log_gaps.any(1), self._odds(data)
        trust, doubt = (previous.trust, previous.doubt) if previous else (max(odds, key=odds.__getitem__), 0.0)
        if refit and len(odds) > 1 and is_cheap.any() and not is_cheap.all():
            previous = previous or _fitted(self._covariance(data), data, None, refit).hyperparameters
            trust, doubt = self._weigh_trust(data, np.array(previous.theta))
        gp = _fitted(self._covariance(data, trust), data, previous, refit)
        gp.doubt = doubt
        return gp

    def _odds(self, data: Data) -> dict[int, float]:
        """Of each trust that is possible, before evidence."""
        odds = {1: 1.0, 0: data.config.unrelated_odds, -1: data.config.reversed_odds}
        learns = self.learns_trust and not data.is_constraint and data.log_gaps.shape[1]
        return {trust: each for trust, each in odds.items() if each and (learns or trust == 1)}

    def _weigh_trust(self, data: Data, theta: Array) -> tuple[int, float]:
        """The most probable trust, and the chance that it is not 1. One full result can only raise a doubt."""
        points = self._covariance(data).points(data.rows, data.log_gaps)
        odds = self._odds(data)
        evidence = [log_evidence(self._covariance(data, trust), theta, points, data.y) for trust in odds]
        chances = softmax(evidence + np.log(list(odds.values())))
        has_order = (~data.log_gaps.any(1)).sum() > 1
        return list(odds)[chances.argmax()] if has_order else max(odds, key=odds.__getitem__), float(chances[1:].sum())


@dataclass(frozen=True)
class AdditiveGP(Surrogate):
    """A sum of Gaussian processes, each on a few parameters (Kandasamy, Schneider and Póczos, 2015).

    Args:
        kernel: "matern52" or "se".
        groups: Lists of the names that interact; a name left out is a group. None learns them at each refit.
        group_size: The most parameters in a learned group.
    """

    kernel: str = "matern52"
    groups: Any = None
    group_size: int = 4

    def first_groups(self, space: Space) -> Groups:
        given = [sorted(space.column[name] for name in group) for group in self.groups or ()]
        taken = {column for group in given for column in group}
        return given + [rest for family in families(space) if (rest := [k for k in family if k not in taken])]

    def can_use(self, data: Data, previous: Hyperparameters) -> bool:
        return previous.groups is not None

    def fit(self, data: Data, previous: Hyperparameters | None = None, refit: bool = True) -> GP:
        space: Any = data.domain
        learned = previous.groups if previous and self.groups is None else None
        kernel = AdditiveKernel(space, learned or self.first_groups(space), self.kernel)
        gp = _fitted(_over_fidelities(kernel, data), data, previous, refit)
        gp.groups = kernel.groups
        if not refit or self.groups is not None:
            return gp
        groups = learn_groups(gp, kernel, families(space), self.group_size, np.random.default_rng(len(data.y)))
        return self.fit(data, Hyperparameters(gp.theta.tolist(), groups), refit=False)


def _over_fidelities(kernel: Kernel, data: Data, trust: int = 1) -> Covariance:
    return Covariance(kernel, data.log_gaps.shape[1], data.config, data.is_constraint, trust)


def _fitted(covariance: Covariance, data: Data, previous: Hyperparameters | None, refit: bool) -> GP:
    points, start = covariance.points(data.rows, data.log_gaps), np.array(previous.theta) if previous else None
    theta = fit(covariance, points, data.y, start) if refit else covariance.prior.mean if start is None else start
    gp = GP(covariance, theta, points, data.y)
    gp.data = data
    return gp
