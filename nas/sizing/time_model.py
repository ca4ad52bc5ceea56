"""A learned model of the time that a network takes, to predict or to train."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares

from nas.data import Schema
from nas.graphs import layers
from nas.graphs.architecture import Architecture
from nas.graphs.counts import layer_sizes, steps
from nas.graphs.reshaping import LANES
from tuner.space import Array

# Kinds of work: calls; linear maps; pools, joins and resizings; weights. FLOPs of full filters, of those that read the
# input, of padding to whole vectors, and of depthwise filters. Values that maps write, and that the others move.
_KINDS = ("calls", "maps", "moves", "weights", "full", "first", "padding", "depthwise", "written", "moved")
# Seconds for each on one core of a server CPU. A fit learns the overall speed from one timing, and ratios from more.
_PRIORS = {
    "torch": (3e-5, 3e-5, 1.5e-5, 1.5e-10, 9e-12, 1e-11, 2e-12, 4e-11, 1e-9, 1.5e-9),
    "onnx": (6e-6, 4e-7, 5e-7, 3e-11, 4.6e-12, 7e-12, 4e-12, 2e-11, 8e-11, 1e-10),
    "training": (1.5e-3, 6e-4, 2e-4, 1e-8, 8.5e-12, 1.2e-11, 3e-12, 1.3e-10, 1e-9, 1e-9),
}
_FOR_EACH_BATCH = 4  # the first quantities, which a larger batch does not multiply
_NOISE, _RATIO_SPREAD = 0.05, 0.8  # of the logarithms of a timing, and of a cost against its prior


def _work(architecture: Architecture, schema: Schema, batch_size: int) -> Array:
    network, work = (architecture, schema.input_shape, schema.outputs), dict.fromkeys(_KINDS, 0.0) | {"calls": 1.0}
    for step in steps(*network):
        flops = 2 * step.weights * step.pixels
        work["maps"] += 1
        work["weights"] += step.weights
        work["depthwise" if step.kind == "depthwise" else "first" if step.fan_in % 8 else "full"] += flops
        work["padding"] += flops * (-step.outgoing % LANES) / step.outgoing
        work["written"] += step.outgoing * step.pixels
    for u, size in enumerate(layer_sizes(*network)):
        pools, joins = architecture.labels[u] in layers.POOLS, len(architecture.parents[u]) > 1
        if pools or joins or (architecture.resolution and not u):
            work["moves"] += 1
            work["moved"] += size.incoming * size.pixels * (1 if joins else 4)
    return np.array(list(work.values())) * np.where(np.arange(len(work)) < _FOR_EACH_BATCH, 1, batch_size)


def _fitted(prior: Array, work: Array, log_seconds: Array) -> tuple[float, list[float]]:
    """The misfit and the costs. It is on relative errors, with a log-normal prior on each and a free common factor."""
    parts = prior * work

    def residuals(theta: Array) -> Array:
        errors = theta[0] + np.log(parts @ np.exp(theta[1:])) - log_seconds
        return np.concatenate([errors / _NOISE, theta[1:] / _RATIO_SPREAD])

    start = np.array([np.mean(log_seconds - np.log(parts.sum(axis=1))), *np.zeros(len(prior))])
    found = least_squares(residuals, start, loss="soft_l1", f_scale=2.0)  # a timing may be interrupted
    return found.cost, (prior * np.exp(found.x[0] + found.x[1:])).tolist()


@dataclass(frozen=True)
class TimeModel:
    """The seconds for a batch, as a sum of positive costs for each kind of work."""

    costs: Sequence[float]
    batch_size: int

    @classmethod
    def fit(cls, kind: str, timings: Mapping[Architecture, float], schema: Schema, batch_size: int) -> TimeModel:
        """A runtime of the user's own is taken to be like whichever of ours fits its timings best."""
        work = np.array([_work(network, schema, batch_size) for network in timings])
        priors = [_PRIORS[name] for name in ([kind] if kind in _PRIORS else ["torch", "onnx"])]
        return cls(min(_fitted(np.array(prior), work, np.log([*timings.values()])) for prior in priors)[1], batch_size)

    def for_one(self, architecture: Architecture, schema: Schema) -> float:
        """The seconds for one example."""
        return self.seconds(architecture, schema) / self.batch_size

    def seconds(self, architecture: Architecture, schema: Schema) -> float:
        return float(_work(architecture, schema, self.batch_size) @ self.costs)
