"""What OTMANN needs to know about a space: the cost of matching two labels, and the groups that paths count."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from nas.graphs import layers
from nas.graphs.graph import Graph


class LabelCosts:
    """What OTMANN needs to know of a space's labels.

    Args:
        mismatch: The cost of matching a unit of mass between two labels, named in either order. Equal labels cost 0,
            and pairs that are left out can't be matched.
        groups: Collections of labels. Path lengths are counted over all nodes, and once more over each group's.
        masses: Takes a graph, and returns masses to use in place of its own.
    """

    def __init__(
        self,
        mismatch: Mapping[tuple[str, str], float] | None = None,
        groups: Sequence[Collection[str]] = (),
        masses: Callable[[Any], Sequence[float]] | None = None,
    ) -> None:
        if any(isinstance(group, str) for group in groups):
            raise ValueError(f"each group must be a collection of labels, got {groups!r}")
        self.groups = tuple(frozenset(group) for group in groups)
        self.masses = masses
        self.mismatch: dict[tuple[str, str], float] = {}
        self._blocks: dict[str, tuple[str, ...]] = {}
        for (a, b), cost in (mismatch or {}).items():
            if not cost >= 0 or (a == b and cost):
                raise ValueError(
                    f"the cost of {a!r} against {b!r} is {cost}; it must be 0 or more, and 0 if they are equal"
                )
            if self.mismatch.get((a, b), cost) != cost:
                raise ValueError(f"{a!r} against {b!r} is given two different costs")
            self.mismatch[a, b] = self.mismatch[b, a] = cost
            if cost < math.inf:
                joined = tuple(sorted({*self.block(a), *self.block(b)}))
                self._blocks.update(dict.fromkeys(joined, joined))

    def to_dict(self) -> dict[str, Any]:
        """As JSON values, without `masses`."""
        pairs = [[a, b, float(cost)] for (a, b), cost in sorted(self.mismatch.items()) if a < b and cost < math.inf]
        return {"mismatch": pairs, "groups": [sorted(group) for group in self.groups]}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> LabelCosts:
        return cls({(a, b): cost for a, b, cost in data["mismatch"]}, data["groups"])

    def cost(self, a: str, b: str) -> float:
        return 0.0 if a == b else self.mismatch.get((a, b), math.inf)

    def block(self, label: str) -> tuple[str, ...]:
        """The labels tied to this one by allowed matches. No mass moves between blocks."""
        return self._blocks.get(label, (label,))

    def path_lengths(self, graph: Graph) -> np.ndarray:
        """Nodes x features: for each direction and group, the shortest, longest and random-walk path length."""
        weights: list[Sequence[int]] = [
            [1] * len(graph),
            *([label in group for label in graph.labels] for group in self.groups),
        ]
        columns: list[list[float]] = []
        for order, neighbours in ((range(len(graph)), graph.parents), (range(len(graph))[::-1], graph.children)):
            for weight in weights:
                columns += _walk(order, neighbours, weight)
        return np.array(columns).T


def _walk(order: range, neighbours: Sequence[Sequence[int]], weight: Sequence[int]) -> list[list[float]]:
    shortest, longest, mean = ([0.0] * len(weight) for _ in range(3))
    for u in order:
        near, w = neighbours[u], weight[u]
        if len(near) == 1:  # most layers, and several times faster
            shortest[u], longest[u], mean[u] = w + shortest[near[0]], w + longest[near[0]], w + mean[near[0]]
        elif near:
            shortest[u] = w + min([shortest[v] for v in near])
            longest[u] = w + max([longest[v] for v in near])
            mean[u] = w + sum([mean[v] for v in near]) / len(near)
    return [shortest, longest, mean]


def _kind(label: str) -> str:
    return label.partition("-")[0][:-1]


def _convolution_cost(a: str, b: str) -> float:
    """The published rule for kernel sizes and shortcuts. Separable against full filters, and each suffix, add to it."""
    cost = 0.1 * math.sqrt(2 * abs(layers.kernel_size(a) - layers.kernel_size(b)))
    if _kind(a) != _kind(b):
        cost = 0.9 * cost + (0.1 if (_kind(a) in ("dw", "inv")) == (_kind(b) in ("dw", "inv")) else 0.3)
    return cost + 0.05 * len(set(a.split("-")[1:]) ^ set(b.split("-")[1:]))


# For NASBOT's labels, the constants of the authors' published code, which differ a little from their paper's.
CNN_COSTS = LabelCosts(
    {(a, b): _convolution_cost(a, b) for a, b in itertools.combinations(sorted(layers.STRIDED), 2)}
    | {layers.POOL: 0.5, ("max-pool3", "max-pool"): 0.1, ("max-pool3", "avg-pool"): 0.5, ("fc", "fc-hs"): 0.05},
    groups=(layers.STRIDED, layers.POOLS, layers.FCS),
)
MLP_COSTS = LabelCosts(
    {
        (a, b): 0.1 if (a in layers.SIGMOID) == (b in layers.SIGMOID) else 0.25
        for a, b in itertools.combinations(layers.RECTIFIER + layers.SIGMOID, 2)
    },
    groups=(layers.RECTIFIER, layers.SIGMOID),
)
EXACT_LABELS = LabelCosts()
