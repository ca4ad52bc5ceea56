"""Making long-tailed results look Gaussian, keeping their order. Lower is better throughout."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tuner.models.gp import GP
from tuner.space import Array

BENDS = (0.15, 0.6, 2.5, 25.0)  # from nearly a logarithm to nearly a straight line
FIRST_BEND = 2.5  # until there is evidence; a sharper one makes small gaps between the best look important
OUTLIER = 3.0  # warped values this far past the upper quartile, in gaps from best to that quartile, are clipped


def quantile(ordered: Array, share: float) -> float:
    return float(ordered[int(share * (len(ordered) - 1) + 0.5)])


@dataclass(frozen=True)
class Warp:
    """log(1 + (y - least) / knee), clipped above, then standardised."""

    least: float
    knee: float
    ceiling: float = np.inf
    centre: float = 0.0
    scale: float = 1.0

    @classmethod
    def of(cls, y: Array, bend: float, limit: float | None = None) -> Warp:
        """`bend` puts the knee at that many gaps from best to median. A `limit` stays within the exact range."""
        ordered = np.sort(y if limit is None else np.append(y, limit))
        least, middle = float(ordered[0]), quantile(ordered, 0.5)
        if middle == least:
            middle = float(ordered[min(int(np.searchsorted(ordered, least, "right")), len(y) - 1)])
        plain = cls(least, max(bend * (middle - least), 1e-150) if middle > least else 1.0)
        bulk = max(quantile(ordered, 0.75), middle, -np.inf if limit is None else limit)
        ceiling = float(plain(np.array(bulk))) * (1 + OUTLIER) or np.inf
        bent = np.minimum(plain(y), ceiling)
        return cls(least, plain.knee, ceiling, float(bent.mean()), float(bent.std()) or 1.0)

    def __call__(self, y: Array) -> Array:
        x = (y - self.least) / self.knee
        return (np.minimum(np.sign(x) * np.log1p(np.abs(x)), self.ceiling) - self.centre) / self.scale

    def inverse(self, z: Array) -> Array:
        x = z * self.scale + self.centre
        return self.least + self.knee * np.sign(x) * np.expm1(np.abs(x))

    def log_slope(self, y: Array) -> float:
        """The log Jacobian, which makes likelihoods under different warps comparable."""
        bent = np.minimum(np.log1p((y - self.least) / self.knee), self.ceiling)
        return float(-bent.sum() - len(y) * np.log(self.knee * self.scale))


def likeliest_bend(gp: GP, y: Array, limit: float | None = None) -> float:
    """The bend under which `y` is most probable for this GP, whatever its amplitude."""
    # Clipped for all bends alike, or the straightest would win by clipping the most.
    straight = Warp.of(y, BENDS[-1], limit)
    y = straight.inverse(straight(y)) if np.isfinite(straight.ceiling) else y

    def evidence(bend: float) -> float:
        warp = Warp.of(y, bend, limit)
        white = gp.whitener @ warp(y)
        doubt = np.log(bend / FIRST_BEND) ** 2
        return float(warp.log_slope(y) - 0.5 * len(y) * np.log(white @ white + 1e-12) - doubt)

    return max(BENDS, key=evidence)
