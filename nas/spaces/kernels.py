"""Kernels over architectures.

A row is an entry's number in the catalogue, then any hyper-parameters in [0, 1]. `a` and `b` are embedded rows, n
and m of them; `theta` holds log hyper-parameters. Distances and inner products are stacked as kinds x n x m. A
pullback takes the gradient of a loss by the Gram matrix (n x n), and returns its gradient by `theta`.
"""

from __future__ import annotations

import logging
import math
import zlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from nas.distance.otmann import NU
from nas.graphs.features import path_features, wl_features
from nas.spaces.catalogue import Catalogue, Distances, Entry
from tuner.space import Array
from tuner.surrogates.gp import Prior
from tuner.surrogates.gp.kernels import Pullback, matern52

_REFERENCE = 24  # random candidates, always the same ones, that set the centre and scale of each feature
_BUCKETS = 128  # for each family of patterns; a graph has a few dozen, so few collide
_FAMILIES = 4  # labels, paths of two nodes, longer paths, and Weisfeiler-Lehman subtrees
_LONGEST_PATH = 3
_LEAST_SPREAD = 0.01  # keeps a feature that never varies among the reference candidates finite
_TYPICAL_DISTANCE = 1.5  # squared and scaled, between two random candidates, as in the tuner's own kernel

logger = logging.getLogger(__name__)


@lru_cache(2**14)
def _bucket(pattern: tuple[object, ...]) -> tuple[int, int]:
    """A place and a sign. Signs make collisions cancel on average."""
    code = zlib.crc32(repr(pattern).encode()) * 0x9E3779B1 >> 16
    return code % _BUCKETS, 1 - 2 * (code // _BUCKETS % 2)


class Features:
    """An entry as a vector: hashed counts of patterns, then the logarithms of its sizes, centred on the space."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue, rng = catalogue, np.random.default_rng(0)
        self.reference = [catalogue.entry(catalogue.space.sample(rng), keep=True) for _ in range(_REFERENCE)]
        vectors = np.array([self._vector(entry) for entry in self.reference], float)
        self._centre, counted = vectors.mean(0), _FAMILIES * _BUCKETS
        self.sizes = slice(counted, None)
        self.groups = [slice(start, start + _BUCKETS) for start in range(0, counted, _BUCKETS)]
        self.groups += [slice(column, column + 1) for column in range(counted, len(self._centre))]
        spreads = [max(2 * vectors[:, group].var(0).sum(), _LEAST_SPREAD) for group in self.groups]
        self.scale = np.repeat(np.sqrt(spreads), [group.stop - group.start for group in self.groups])

    def of(self, numbers: Array) -> Array:
        vectors = [self._vector(entry) for entry in self.catalogue.at(numbers)]
        return np.array(vectors, float).reshape(len(vectors), len(self._centre)) - self._centre

    def _vector(self, entry: Entry) -> Array:
        if entry.vector is None:
            sizes = np.log(self.catalogue.space.sizes(entry.candidate, entry.graph))
            entry.vector = vector = np.concatenate([np.zeros(_FAMILIES * _BUCKETS), sizes], dtype=np.float32)
            paths = [(min(len(p), 3) - 1, p, n) for p, n in path_features(entry.graph, _LONGEST_PATH).items()]
            subtrees = [(3, tree, n) for tree, n in wl_features(entry.graph, 1).items() if tree[0]]
            for family, pattern, count in [*paths, *subtrees]:
                place, sign = _bucket(pattern)
                vector[family * _BUCKETS + place] += sign * count
        return entry.vector


class GraphKernel:
    """A Matern kernel on a weighted sum of distances, plus a linear trend in each group of features.

    The distances are normalised OTMANN at each `nu`, and squared differences in each group: pattern counts, sizes
    and each hyper-parameter. theta: each distance's log weight, the log amplitude, each trend's log variance.
    """

    def __init__(self, features: Features, nu: Sequence[float], hyperparameters: int) -> None:
        self.features, self.groups = features, [slice(g.start + 1, g.stop + 1) for g in features.groups]
        for _ in range(hyperparameters):
            self.groups.append(slice(self.groups[-1].stop, self.groups[-1].stop + 2))
        self.distances = Distances(features.catalogue, nu) if nu else None
        if self.distances:
            numbers = np.array([entry.number for entry in features.reference])
            typical = self.distances.between(numbers, numbers)[1].mean((1, 2), keepdims=True)
            self._typical = np.maximum(typical, _LEAST_SPREAD)
        self._split = len(self.groups) + len(nu)
        self.prior = Prior.join(
            [
                Prior.log_normal(_TYPICAL_DISTANCE / self._split, 1.5, 1e-4, 100.0, self._split),
                Prior.log_normal(0.7, 1.0, 0.02, 50.0),
                Prior.log_normal(0.1, 1.5, 1e-4, 20.0, len(self.groups)),
            ]
        )
        self._fitted: tuple[Array, Array, Array] | None = None  # a fit asks about the same points many times

    def embed(self, rows: Array) -> Array:
        values = 2.0 * rows[:, 1:] - 1.0  # each with its square, since the best lies between two bad ones
        pairs = np.dstack([values, values**2 - 1 / 3]).reshape(len(rows), 2 * values.shape[1])
        return np.hstack([rows[:, :1], self.features.of(rows[:, 0]) / self.features.scale, pairs])

    def _norms(self, a: Array) -> Array:
        return np.add.reduceat(a * a, [group.start for group in self.groups], axis=1).T

    def _parts(self, a: Array, b: Array) -> tuple[Array, Array]:
        """Each distance, and each group's inner product, as matrices."""
        products = np.array([a[:, group] @ b[:, group].T for group in self.groups])
        gaps = np.abs(self._norms(a)[:, :, None] + self._norms(b)[:, None] - 2 * products)
        if self.distances:
            gaps = np.concatenate([gaps, self.distances.between(a[:, 0], b[:, 0])[1] / self._typical])
        return gaps, products

    def matrix(self, theta: Array, a: Array, b: Array) -> Array:
        return self._combine(theta, *self._parts(a, b))[0]

    def diagonal(self, theta: Array, a: Array) -> Array:
        return math.exp(theta[self._split]) + np.exp(theta[self._split + 1 :]) @ self._norms(a)

    def gram(self, theta: Array, a: Array) -> tuple[Array, Pullback]:
        if self._fitted is None or self._fitted[0] is not a:
            self._fitted = a, *self._parts(a, a)
        return self._combine(theta, *self._fitted[1:])

    def _combine(self, theta: Array, gaps: Array, products: Array) -> tuple[Array, Pullback]:
        values = np.exp(theta)
        scales, amplitude, trends = values[: self._split], values[self._split], values[self._split + 1 :]
        local, slope = matern52(_weighted(scales, gaps), True)

        def pullback(weights: Array) -> Array:
            by_scale = -0.5 * amplitude * _against(gaps, weights * slope)
            return values * np.concatenate([by_scale, [np.vdot(weights, local)], _against(products, weights)])

        return amplitude * local + _weighted(trends, products), pullback


class OtmannKernel:
    """NASBOT's kernel (Kandasamy et al., NeurIPS 2018): a exp(-sum of b d) + c exp(-sum of e dbar^2).

    d is OTMANN and dbar its normalised form, each at four values of nu. theta: log a, log c, four log b, four log e,
    within the published bounds. The kernel can be indefinite, so negative eigenvalues of the Gram matrix are set to 0.
    """

    def __init__(self, catalogue: Catalogue) -> None:
        self.distances, wide = Distances(catalogue, NU), 10.0  # nearly flat, so the fit is maximum likelihood
        self.prior = Prior.join(
            [
                Prior.log_normal(1.0, wide, 0.01, 100.0, 2),
                Prior.log_normal(1e-6, wide, 1e-9, 1e-3, len(NU)),
                Prior.log_normal(3.0, wide, 0.1, 100.0, len(NU)),
            ]
        )

    def embed(self, rows: Array) -> Array:
        return rows[:, :1]

    def _terms(self, theta: Array, a: Array, b: Array) -> list[tuple[Array, Array]]:
        """Each term's matrix, and the distances in its exponent."""
        raw, normalized = self.distances.between(a[:, 0], b[:, 0])
        parts = zip(theta[:2], np.exp(theta[2:]).reshape(2, -1), (raw, normalized**2))
        return [(np.exp(log_amplitude - _weighted(rates, gaps)), gaps) for log_amplitude, rates, gaps in parts]

    def matrix(self, theta: Array, a: Array, b: Array) -> Array:
        (first, _), (second, _) = self._terms(theta, a, b)
        return first + second

    def diagonal(self, theta: Array, a: Array) -> Array:
        return np.full(len(a), np.exp(theta[:2]).sum())

    def gram(self, theta: Array, a: Array) -> tuple[Array, Pullback]:
        terms = self._terms(theta, a, a)
        values, vectors = np.linalg.eigh(terms[0][0] + terms[1][0])
        clipped = np.maximum(values, 0.0)
        if values[0] < 0:
            logger.debug("the OTMANN Gram matrix is indefinite; eigenvalues down to %.3g are set to 0", values[0])

        def pullback(weights: Array) -> Array:
            # Through the clipping first, by the divided differences of max(value, 0) (Daleckii and Krein).
            total = np.abs(values)[:, None] + np.abs(values)
            passed = (clipped[:, None] + clipped) / np.maximum(total, 1e-300)
            weights = vectors @ (passed * (vectors.T @ weights @ vectors)) @ vectors.T
            by_rate = np.concatenate([_against(gaps, weights * term) for term, gaps in terms])
            return np.concatenate([[np.vdot(weights, term) for term, _ in terms], -np.exp(theta[2:]) * by_rate])

        return (vectors * clipped) @ vectors.T, pullback


def _weighted(weights: Array, matrices: Array) -> Array:
    return (weights @ matrices.reshape(len(matrices), -1)).reshape(matrices.shape[1:])


def _against(matrices: Array, other: Array) -> Array:
    return matrices.reshape(len(matrices), -1) @ other.ravel()
