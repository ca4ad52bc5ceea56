"""What the engine needs of a search space."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Params = dict[str, Any]
Score = Callable[[Array], Array]  # rows in, one value each out; higher is better
Admit = Callable[[Params], bool]

_canonical = json.JSONEncoder(sort_keys=True).encode


class Domain(ABC):
    """A set of settings. The engine sees each as a row of `width` floats, whose meaning is the domain's own.

    A row may simply hold an index into the domain's own table, as it does for architectures.
    """

    names: tuple[str, ...]  # the keys of a setting
    width: int

    @abstractmethod
    def encode(self, params: Mapping[str, Any]) -> Array | None:
        """The row of a setting, even one from an earlier version of the domain; None if it has no place."""

    @abstractmethod
    def objection(self, params: Mapping[str, Any]) -> str | None:
        """Why a setting lies outside the domain, or None if it is inside."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, admit: Admit, fixed: Mapping[str, Any]) -> Params | None:
        """A random setting that `admit` accepts, or None if there is none."""

    @abstractmethod
    def maximize(
        self, score: Score, rng: np.random.Generator, seeds: Array, admit: Admit, fixed: Mapping[str, Any]
    ) -> Params | None:
        """The admitted setting of highest score, or None if there is none. `seeds` are good rows, best first."""

    def initial(self, rng: np.random.Generator, taken: Array, admit: Admit, fixed: Mapping[str, Any]) -> Params | None:
        """The next setting of the first design, given the rows chosen so far."""
        return self.draw(rng, admit, fixed)

    @abstractmethod
    def features(self, rows: Array) -> Array:
        """Numbers of about unit range, centred near 0, in which the logarithm of cost is roughly linear."""

    def kernel(self) -> Any:
        """The domain's own `tuner.models.Kernel`; None for a `Space`, whose kernel the method chooses."""
        return None

    def guess(self) -> Params:
        """The values that the user expects to be good."""
        return {}

    @abstractmethod
    def dump(self, params: Mapping[str, Any]) -> Params:
        """A setting as JSON values."""

    @abstractmethod
    def restore(self, stored: Mapping[str, Any]) -> Params:
        """The inverse of `dump`. It must accept what earlier versions of the domain stored."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """The domain as JSON values, with a "kind"."""

    def key(self, params: Mapping[str, Any], names: Iterable[str] | None = None) -> str:
        """Equal for settings that are the same, or that agree on `names`."""
        stored = self.dump(params)
        return _canonical(stored if names is None else {name: stored[name] for name in names if name in stored})
