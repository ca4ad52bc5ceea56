"""Scaling a network until it just meets its bounds. Size matters most, so a search compares shapes at that size."""

from __future__ import annotations

import bisect
import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nas.data import Schema
from nas.graphs.architecture import Architecture
from nas.graphs.reshaping import at_side, scaled, widened
from nas.sizing.limits import Limits, counts
from nas.sizing.time_model import TimeModel

HEADROOM = 0.95  # of a latency limit, since the user's own timing will differ by a few percent
LEAST_SIDE = 16  # pixels; smaller images are not made smaller still
_FACTORS = [2 ** (i / 10) for i in range(-70, 58)]
_MIRRORED_LATENCY = 1.7  # a batch of two, against one


def largest(
    steps: Sequence[float], make: Callable[..., Architecture], fits: Callable[[Architecture], bool]
) -> Architecture:
    """By bisection. If none fits, the smallest."""
    return make(steps[max(bisect.bisect(steps, False, key=lambda step: not fits(make(step))) - 1, 0)])


def widest(architecture: Architecture, fits: Callable[[Architecture], bool], most: float = math.inf) -> Architecture:
    return largest([each for each in _FACTORS if each <= most], lambda factor: scaled(architecture, factor), fits)


def filled(architecture: Architecture, fits: Callable[[Architecture], bool]) -> Architecture:
    """Friendly widths are far apart, so single layers of a CNN take up what `widest` leaves, the last first."""
    found = widest(architecture, fits)
    for u in reversed(range(len(found))) if found.family == "cnn" else ():
        found = wider if found.units[u] and fits(wider := widened(found, u)) else found
    return found


@dataclass(frozen=True)
class Bounds:
    """The limits, as far as they are known without timing, and what training can afford."""

    schema: Schema
    limits: Limits
    latency: TimeModel
    training: TimeModel
    parameters: float = math.inf  # that the data can support
    side: int | None = None  # the most pixels, where networks are scaled by resolution so as to keep their weights
    seconds: float = math.inf  # to train on one example
    members: int = 1  # networks that share the limits
    mirrored: bool = False
    headroom: float = HEADROOM

    @property
    def limits_only(self) -> Bounds:
        return dataclasses.replace(self, seconds=math.inf, parameters=math.inf)

    def cost(self, architecture: Architecture) -> float:
        """The seconds to train on one example."""
        return self.training.for_one(architecture, self.schema)

    def latency_ms(self, architecture: Architecture) -> float:
        copies = self.members * (_MIRRORED_LATENCY if self.mirrored else 1)
        return 1000 * copies * self.latency.seconds(architecture, self.schema)

    def fits(self, architecture: Architecture, slack: float = 1.0) -> bool:
        """`slack` loosens the bounds that are predicted."""
        limits = self.limits
        if limits.latency_ms and self.latency_ms(architecture) > math.sqrt(slack) * self.headroom * limits.latency_ms:
            return False
        if self.seconds < math.inf and self.cost(architecture) > slack * self.seconds:
            return False
        found = counts(architecture, self.schema, self.mirrored)
        return found["parameters"] <= slack * self.parameters and all(
            self.members * count <= (getattr(limits, name) or math.inf) for name, count in found.items()
        )

    def fill(self, architecture: Architecture) -> Architecture:
        """The largest version that fits, or else the smallest."""
        if not self.side:
            return filled(architecture, self.fits)
        own = max(self.schema.input_shape[1:])
        sides = sorted({*range(LEAST_SIDE, self.side, 4), min(own, self.side), self.side})
        return largest(sides, lambda side: at_side(architecture, side, self.schema.input_shape), self.fits)
