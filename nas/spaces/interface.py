"""What a search needs to know of a family of architectures, and the built-in family of CNNs and MLPs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nas.distance.costs import LabelCosts
from nas.graphs.architecture import Architecture
from nas.graphs.counts import count_flops, count_parameters, layer_sizes
from nas.graphs.graph import Graph
from nas.graphs.mutations import mutate

if TYPE_CHECKING:
    import networkx as nx

_SAMPLE_MUTATIONS = 3  # at most, from a starting network: longer walks mostly give networks that train badly
_LEAST_SHARE = 0.5  # of the smallest starting network's FLOPs; a cost-aware search would try too many tiny networks


class SearchSpace(ABC):
    """A family of architectures. A candidate is any value that `dump` turns into JSON, such as a tuple of names."""

    costs: LabelCosts | None = None  # OTMANN's; without them only equal labels match
    # Whether the default method keeps within one `mutate` of a tried network. In an unbounded space the
    # surrogate is least certain about heavily mutated networks, and a short search would try little else.
    local = False

    @abstractmethod
    def sample(self, rng: np.random.Generator) -> Any:
        """A random candidate."""

    @abstractmethod
    def mutate(self, candidate: Any, rng: np.random.Generator) -> Any:
        """A new candidate close to this one, which is left as it is."""

    @abstractmethod
    def graph(self, candidate: Any) -> Graph | nx.DiGraph:
        """The candidate as a labelled DAG. Candidates with the same graph count as one network."""

    def starts(self) -> Sequence[Any]:
        """Candidates to try first, in order."""
        return ()

    def allows(self, candidate: Any) -> bool:
        """Whether a candidate meets the limits that are known without measuring."""
        return True

    def sizes(self, candidate: Any, graph: Graph) -> Sequence[float]:
        """Positive numbers that the time to train or to predict grows with."""
        return sum(graph.masses) + max(graph.masses) or 1.0, len(graph)

    def dump(self, candidate: Any) -> Any:
        """The candidate as a JSON value, for the store."""
        return candidate

    def restore(self, stored: Any) -> Any:
        """The inverse of `dump`. JSON has no tuples, so lists come back as tuples."""
        return tuple(map(self.restore, stored)) if isinstance(stored, list) else stored


class NetworkSpace(SearchSpace):
    """The CNNs or MLPs that NASBOT's mutations reach from a pool of starting networks.

    Args:
        pool: The networks to try first, as from `nas.starting_pool`.
        input_shape: (channels, height, width), or (features,) for an MLP.
        outputs: The number of classes or targets.
        fits: Says whether a network is allowed; by default all are.
    """

    local = True

    def __init__(
        self,
        pool: Sequence[Architecture],
        input_shape: Sequence[int],
        outputs: int,
        fits: Callable[[Architecture], bool] | None = None,
    ) -> None:
        if not pool:
            raise ValueError("the pool needs at least one network")
        self.pool, self.input_shape, self.outputs, self.fits = list(pool), input_shape, outputs, fits
        self._least_flops = _LEAST_SHARE * min(count_flops(network, input_shape, outputs) for network in pool)

    def sample(self, rng: np.random.Generator) -> Architecture:
        network = self.pool[rng.integers(len(self.pool))]
        for _ in range(1 + rng.integers(_SAMPLE_MUTATIONS)):
            network = self.mutate(network, rng)
        return network

    def mutate(self, candidate: Architecture, rng: np.random.Generator) -> Architecture:
        child = mutate(candidate, rng)
        return child if count_flops(child, self.input_shape, self.outputs) >= self._least_flops else candidate

    def graph(self, candidate: Architecture) -> Architecture:
        return candidate

    def starts(self) -> list[Architecture]:
        return self.pool

    def allows(self, candidate: Architecture) -> bool:
        return self.fits is None or self.fits(candidate)

    def sizes(self, candidate: Architecture, graph: Graph) -> Sequence[float]:
        network = candidate, self.input_shape, self.outputs
        activations = sum(size.outgoing * size.pixels for size in layer_sizes(*network))
        return count_flops(*network), count_parameters(*network), activations, len(graph)

    def dump(self, candidate: Architecture) -> str:
        return candidate.to_text()

    def restore(self, stored: str) -> Architecture:
        return Architecture.from_text(stored)
