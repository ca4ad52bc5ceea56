"""What the engine needs of a search space."""

from __future__ import annotations

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tuner.config import DEFAULT, Config
from tuner.space.dimensions import Dimension

Array = NDArray[Any]
Params = dict[str, Any]
Score = Callable[[Array], Array]  # rows in, one value each out; higher is better
Admit = Callable[[Params], bool]

_canonical = json.JSONEncoder(sort_keys=True).encode


class Search(NamedTuple):
    """The terms on which a domain looks for a configuration."""

    rng: np.random.Generator
    admit: Admit
    fixed: Mapping[str, Any]  # values that are not its to choose
    config: Config = DEFAULT
    effort: float = 1.0

    def scaled(self, count: int) -> int:
        return math.ceil(self.effort * count)


def squared_distances(a: Array, b: Array) -> Array:
    out = a @ (-2.0 * b.T)
    out += np.einsum("ij,ij->i", a, a)[:, None]
    out += np.einsum("ij,ij->i", b, b)
    return np.abs(out, out=out)  # rounding can leave a zero slightly negative


class Domain(ABC):
    """A set of configurations. The engine sees each as a row of `width` floats, whose meaning is the domain's own.

    A row may simply hold an index into the domain's own table, as it does for architectures.
    """

    names: tuple[str, ...]  # the keys of a configuration
    width: int
    dimensions: Mapping[str, Dimension] = {}  # those of them that are a Float, an Int or a Choice

    @abstractmethod
    def encode(self, params: Mapping[str, Any]) -> Array | None:
        """The row of a configuration, even one from an earlier version of the domain; None if it has no place."""

    @abstractmethod
    def objection(self, params: Mapping[str, Any]) -> str | None:
        """Why a configuration lies outside the domain, or None if it is inside."""

    def sample(self, rng: np.random.Generator, n: int, fixed: Mapping[str, Any] | None = None) -> Array:
        """The rows of `n` random configurations."""
        drawn = (self.draw(rng, lambda _: True, fixed or {}) for _ in range(n))
        return np.array([self.encode(params) for params in drawn if params is not None])

    @abstractmethod
    def draw(self, rng: np.random.Generator, admit: Admit, fixed: Mapping[str, Any]) -> Params | None:
        """A random configuration that `admit` accepts, or None if there is none."""

    def initial(self, taken: Array, search: Search) -> Params | None:
        """The next configuration of the initial design, given the rows chosen so far."""
        return self.draw(search.rng, search.admit, search.fixed)

    @abstractmethod
    def maximize(self, score: Score, seeds: Array, search: Search) -> Params | None:
        """The admitted configuration of highest score, or None if there is none. `seeds` are good rows, best first."""

    def refine(self, score: Score, found: Params, rounds: int, search: Search) -> Params:
        """A better configuration close by, for a score whose maximum is narrow or lies on a limit."""
        return found

    @abstractmethod
    def features(self, rows: Array) -> Array:
        """Numbers of about unit range, centred near 0, in which the logarithm of cost is roughly linear."""

    def squared_distances(self, a: Array, b: Array) -> Array:
        """Between two sets of rows, on a scale where the ends of a parameter's range are 1 apart."""
        return squared_distances(self.features(a), self.features(b))

    def extremeness(self, rows: Array) -> Array:
        """How near each row lies to the ends of ranges. Its mean over random rows is 0, and its spread about 1/4."""
        return np.zeros(len(rows))

    def kernel(self) -> Any:
        """The domain's own `tuner.surrogates.gp.Kernel`; None for a `Space`, whose kernel the surrogate chooses."""
        return None

    def guess(self) -> Params:
        """The values that the user expects to be good."""
        return {}

    @abstractmethod
    def dump(self, params: Mapping[str, Any]) -> Params:
        """A configuration as JSON values."""

    @abstractmethod
    def restore(self, stored: Mapping[str, Any]) -> Params:
        """The inverse of `dump`. It must accept what earlier versions of the domain stored."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """The domain as JSON values, with a "kind"."""

    def key(self, params: Mapping[str, Any], names: Iterable[str] | None = None) -> str:
        """Equal for configurations that are the same, or that agree on `names`."""
        stored = self.dump(params)
        return _canonical(stored if names is None else {name: stored[name] for name in names if name in stored})
