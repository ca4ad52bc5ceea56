"""The space that `nas.search` explores: any shape, always at about the largest size that its bounds allow."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from nas.graphs.architecture import Architecture
from nas.graphs.graph import Graph
from nas.graphs.mutations import OPERATORS, mutate
from nas.graphs.reshaping import at_side, scaled
from nas.sizing.bounds import LEAST_SIDE, Bounds
from nas.spaces.interface import NetworkSpace

_RESIZE = "resize"
# Rounding to friendly widths would undo NASBOT's steps of an eighth, so `scale_stage` stands in for those.
_WIRING = [name for name in OPERATORS if name[:3] not in ("inc", "dec")]
_OPERATORS = {
    "cnn": [
        *_WIRING,
        *["scale_stage", "repeat_layer", "move_stride", "remove_layer"] * 2,
        *["scale_stage", "toggle_stride", "separate", "swap_block", "excite", _RESIZE],
    ],
    "mlp": [*_WIRING, *["scale_stage"] * 3, "repeat_layer", "remove_layer"],
    "cuts": [*["narrow_blocks"] * 3, "drop_block", "truncate", "toggle_stride", _RESIZE],
}
_SECOND_STEP = 0.3
_RESIZINGS = (0.75, 4 / 3)
_LEAST_FILL = 0.9  # of the latency that is aimed at; should its model be too hopeful, some mutants still pass


class ReshapedSpace(NetworkSpace):
    """With `cuts`, mutations only take away, so that a trained network's weights still apply."""

    def __init__(self, pool: Sequence[Architecture], bounds: Bounds, cuts: bool) -> None:
        super().__init__(pool, bounds.schema.input_shape, bounds.schema.outputs)
        self.bounds = bounds
        self.operators = _OPERATORS["cuts" if cuts and any(pool[0].inner) else pool[0].family]

    def mutate(self, candidate: Architecture, rng: np.random.Generator) -> Architecture:
        chosen, child = rng.choice(self.operators, 1 + (rng.random() < _SECOND_STEP)).tolist(), candidate
        for operator in chosen:
            child = self._resized(child, rng) if operator == _RESIZE else mutate(child, rng, operator)
        if child.family == "mlp":  # whose best size is often far below the limits
            return child if self.bounds.fits(child) else scaled(child, 0.75)
        if self.bounds.side and _RESIZE in chosen:
            return child
        headroom = self.bounds.headroom * rng.uniform(_LEAST_FILL, 1 / self.bounds.headroom)
        return dataclasses.replace(self.bounds, headroom=headroom).fill(child)

    def _resized(self, network: Architecture, rng: np.random.Generator) -> Architecture:
        own = max(self.input_shape[1:])
        side = 4 * round((network.resolution or own) * rng.choice(_RESIZINGS) / 4)
        side = min(max(side, min(LEAST_SIDE, own)), self.bounds.side or 2 * own)
        return at_side(network, side, self.input_shape)

    def sizes(self, candidate: Architecture, graph: Graph) -> Sequence[float]:
        """With the learned latency and cost, which leaves their Gaussian processes only the errors to learn."""
        last_side = (candidate.resolution or max(self.input_shape[1:], default=1)) / 2 ** max(*candidate.halvings, 0)
        predicted = self.bounds.latency_ms(candidate), self.bounds.cost(candidate)
        return *super().sizes(candidate, graph), *predicted, last_side
