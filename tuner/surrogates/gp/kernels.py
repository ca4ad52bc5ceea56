"""Kernels over configurations.

`theta` is a vector of hyper-parameters on the scale of their Gaussian prior, which is logarithmic. `a` and `b` are
embedded rows, n x features and m x features, and a kernel's matrix is n x m. The prior on length-scales grows with the
root of the dimension, after Hvarfner, Hellsten and Nardi (2024).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

import numpy as np

from tuner.config import DEFAULT, Config
from tuner.space import Array, Space
from tuner.space.domain import squared_distances

Pullback = Callable[[Array], Array]  # symmetric W -> the gradient of sum(W * K) with respect to theta


class Prior(NamedTuple):
    """Independent Gaussians, cut off at `low` and `high`. A fit starts at `mean`."""

    mean: Array
    sd: Array
    low: Array
    high: Array

    @classmethod
    def log_normal(cls, median: float, sd: float, low: float, high: float, count: int = 1) -> Prior:
        return cls(*(np.full(count, value) for value in (math.log(median), sd, math.log(low), math.log(high))))

    @classmethod
    def join(cls, priors: Iterable[Prior]) -> Prior:
        return cls(*(np.concatenate(parts) for parts in zip(*priors)))


class Kernel(Protocol):
    """A covariance between configurations, its amplitude included, for outputs of about unit variance."""

    prior: Prior

    def embed(self, rows: Array) -> Array:
        """Whatever the other methods want of each row, computed once."""

    def matrix(self, theta: Array, a: Array, b: Array) -> Array: ...

    def diagonal(self, theta: Array, a: Array) -> Array: ...

    def gram(self, theta: Array, a: Array) -> tuple[Array, Pullback]:
        """`matrix(theta, a, a)`, and the way to its gradient."""


def matern52(squared: Array, with_slope: bool = False) -> tuple[Array, Array | None]:
    """The correlation at squared distances, which it overwrites, and minus twice its derivative in them."""
    squared *= 5.0
    r = np.sqrt(squared)
    decay = np.exp(-r)
    r += 1.0
    squared *= 1 / 3
    squared += r
    squared *= decay
    return squared, r * decay * (5 / 3) if with_slope else None


def squared_exponential(squared: Array, with_slope: bool = False) -> tuple[Array, Array | None]:
    value = np.exp(-0.5 * squared)
    return value, value.copy() if with_slope else None


SHAPES = {"matern52": matern52, "se": squared_exponential}


class SpaceKernel:
    """A stationary kernel with a length-scale a parameter. theta: log length-scales, then log amplitude.

    It sees only the parameters in `names`, if given. With `trend`, a last hyper-parameter scales an additive trend, a
    slope and a few cosines in each parameter, which lets a few results say something about the whole space. With
    `choice_counts`, parameters that offer the same choices add one more input, which counts how often each is taken:
    an operation that helps in one layer tends to help in the next.
    """

    def __init__(
        self,
        space: Space,
        shape: str = "matern52",
        names: Iterable[str] | None = None,
        trend: bool = False,
        choice_counts: bool = False,
        config: Config = DEFAULT,
    ) -> None:
        if shape not in SHAPES:
            raise ValueError(f"the kernel must be one of {', '.join(SHAPES)}, not {shape!r}")
        self.space, self.shape, self.trend = space, shape, trend
        columns = np.arange(space.width) if names is None else np.array(sorted(space.column[n] for n in names), int)
        self._kept = None if names is None else np.flatnonzero(np.isin(space.feature_owner, columns))
        owners = space.feature_owner if self._kept is None else space.feature_owner[self._kept]
        self._shared = space.shared_choices() if choice_counts else []
        self.inputs = len(columns) + len(self._shared)
        counted = [np.full(group.shape[1], len(columns) + k) for k, group in enumerate(self._shared)]
        self.owner = np.concatenate([np.searchsorted(columns, owners), *counted])  # each feature's place in theta
        self._numbers = int((~space.categorical[owners]).sum())  # these features come first
        self._trend_owner = np.concatenate([self.owner, *[self.owner[: self._numbers]] * len(config.trend_waves)])
        self._waves = config.trend_waves
        # Distances grow with the root of the dimension, and so must the length-scales that we expect.
        prior = config.length_scale_with_trend if trend else config.length_scale
        prior = prior._replace(median=prior.median * math.sqrt(max(len(columns), 1)))
        scales = Prior.log_normal(*prior, len(columns))
        scales.mean[space.categorical[columns]] += math.log(config.choice_length_factor)
        counts = Prior.log_normal(*config.choice_count_scale, len(self._shared))
        priors = [scales, counts, Prior.log_normal(*config.amplitude)]
        self.prior = Prior.join([*priors, Prior.log_normal(*config.trend_variance)] if trend else priors)

    def embed(self, rows: Array) -> Array:
        features = self.space.features(rows)
        parts = [features if self._kept is None else features[:, self._kept]]
        parts += [features[:, group].sum(1) / math.sqrt(len(group)) for group in self._shared]
        if self.trend:
            wave = np.cos(math.pi * (parts[0][:, : self._numbers] + 0.5))
            previous, twice_first = np.ones_like(wave), 2 * wave
            for height in self._waves:  # Chebyshev's recurrence, which is faster than a cosine for each
                parts.append(height * wave)
                previous, wave = wave, twice_first * wave - previous
        return np.concatenate(parts, axis=1)

    def _scaled(self, theta: Array, a: Array) -> Array:
        return a * np.exp(-theta[self._trend_owner if self.trend else self.owner])

    def matrix(self, theta: Array, a: Array, b: Array) -> Array:
        a, b, width = self._scaled(theta, a), self._scaled(theta, b), len(self.owner)
        out, _ = SHAPES[self.shape](squared_distances(a[:, :width], b[:, :width]))
        out *= math.exp(theta[self.inputs])
        if self.trend:
            out += a @ (b.T * math.exp(theta[-1]))
        return out

    def diagonal(self, theta: Array, a: Array) -> Array:
        amplitude = math.exp(theta[self.inputs])
        if not self.trend:
            return np.full(len(a), amplitude)
        a = self._scaled(theta, a)
        return amplitude + math.exp(theta[-1]) * np.einsum("ij,ij->i", a, a)

    def gram(self, theta: Array, a: Array) -> tuple[Array, Pullback]:
        a, amplitude = self._scaled(theta, a), math.exp(theta[self.inputs])
        x = a[:, : len(self.owner)]
        local, slope = SHAPES[self.shape](squared_distances(x, x), True)
        local *= amplitude

        def pullback(weights: Array) -> Array:
            gradient = np.empty(len(theta))
            pull = weights * slope
            by_feature = pull.sum(1) @ (x * x) - np.einsum("ij,ij->j", x, pull @ x)
            gradient[: self.inputs] = np.bincount(self.owner, by_feature, self.inputs) * (2 * amplitude)
            gradient[self.inputs] = np.vdot(weights, local)
            if self.trend:
                by_term = np.einsum("ij,ij->j", a, weights @ a) * math.exp(theta[-1])
                gradient[: self.inputs] -= 2 * np.bincount(self._trend_owner, by_term, self.inputs)
                gradient[-1] = by_term.sum()
            return gradient

        return (local + a @ (a.T * math.exp(theta[-1])) if self.trend else local), pullback
