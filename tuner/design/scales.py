"""Monotone maps from a quantity's own units to those in which it is modelled."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tuner.space import Array

KNEE = 10.0  # a log-density is modelled as it is down to about this far below its peak, where the mass lies


class Scale(NamedTuple):
    forward: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    direction: int = 1  # -1 if it reverses the order

    def standardised(self, y: Array) -> Scale:
        bent = self.forward(y)
        centre, width = float(bent.mean()), spread(bent)
        return Scale(lambda y: (self.forward(y) - centre) / width, lambda z: self.inverse(z * width + centre))


PLAIN = Scale(np.asarray, np.asarray)
LOGARITHMIC = Scale(np.log, np.exp)


def peaked(top: float) -> Scale:
    """Straight near `top` and logarithmic far from it, since a log-likelihood falls by thousands."""

    def inverse(z: Array) -> Array:
        grown = np.exp(np.clip(z, -60.0, 60.0))
        return (grown - 1 / grown) * (KNEE / 2) + top

    return Scale(lambda y: np.arcsinh((y - top) / KNEE), inverse)


def spread(y: Array) -> float:
    size = float(np.abs(y).max(initial=0.0))
    return (size * float((y / size).std()) or size) if size else 1.0
