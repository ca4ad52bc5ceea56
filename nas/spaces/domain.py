"""A space of architectures as the tuner's engine sees it."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nas.graphs.architecture import Architecture
from nas.graphs.graph import Graph
from nas.spaces.catalogue import Catalogue, Entry
from nas.spaces.evolution import evolve, rank_weights
from nas.spaces.interface import SearchSpace
from nas.spaces.kernels import Features, GraphKernel
from nas.spaces.params import ARCHITECTURE, GRAPH, PARENT, RATE
from tuner.space import Array, Domain, Float, Params, Score, Search
from tuner.space.dimensions import UNSET
from tuner.space.domain import Admit, squared_distances

KIND = "architectures"
_RANDOM_SEEDS = 10  # random candidates among those scored for a suggestion, in case the best are a local optimum
_DRAWS = 500  # random candidates that may be refused before a space counts as exhausted
_STEP = 0.15  # of a hyper-parameter's range; half of all children take such a step in each


def tag(graph: Graph) -> str:
    """How a trial names its parent."""
    return graph.key[:8]


class Point(NamedTuple):
    entry: Entry
    units: tuple[float, ...]  # the hyper-parameters, each in [0, 1]
    parent: str | None = None  # the tag of the tried or starting network that it descends from


class Architectures(Domain):
    """A search space of architectures, to pass as the `space` of `tuner.tune` or `tuner.Study`.

    Each trial's parameter `architecture` is one of the space's candidates.

    Args:
        space: An instance of a subclass of `nas.SearchSpace`.
        learning_rate: The range of a `learning_rate` parameter to search too. No network is tried at two rates.
        nu: Weights of OTMANN's structural term in the default kernel. With none, it uses only patterns and sizes.
        mutants: The offspring scored for a suggestion, whose time is in proportion.
        hyperparameters: More to search along with the network, such as `{"dropout": tuner.Float(0, 0.5)}`.
        where: Takes a candidate's graph, and says whether it is allowed.
    """

    def __init__(
        self,
        space: SearchSpace,
        learning_rate: Float | None = None,
        nu: Sequence[float] = (0.5,),
        mutants: int = 100,
        hyperparameters: Mapping[str, Float] | None = None,
        where: Callable[[Any], bool] | None = None,
    ) -> None:
        if not isinstance(space, SearchSpace):
            raise TypeError(f"space must be an instance of a subclass of nas.SearchSpace, not {space!r}")
        self.ranges = ({} if learning_rate is None else {RATE: learning_rate}) | dict(hyperparameters or {})
        for name, values in self.ranges.items():
            if name in (ARCHITECTURE, PARENT, GRAPH):
                raise ValueError(f"{name!r} can't name a hyper-parameter, since trials use that name already")
            if not isinstance(values, Float):
                raise TypeError(f"{name} must be a tuner.Float, not {values!r}")
        self.space, self.nu, self.mutants = space, tuple(nu), mutants
        self.names = (ARCHITECTURE, *self.ranges)
        self.width = len(self.names)
        self.catalogue = Catalogue(space, where)
        self.defaults = {name: values.default for name, values in self.ranges.items() if values.default is not UNSET}
        self._usual = self._units_in(self.defaults, (0.5,) * len(self.ranges))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.space, None, self.nu, self.mutants, self.ranges, self.catalogue.where)  # no caches

    @cached_property
    def _features(self) -> Features:
        return Features(self.catalogue)

    def features(self, rows: Array) -> Array:
        return self._features.of(rows[:, 0])[:, self._features.sizes]

    def squared_distances(self, a: Array, b: Array) -> Array:
        """By pattern counts and sizes, on a scale where two random networks are about 1 apart."""
        first, second = (self._features.of(rows[:, 0]) / self._features.scale for rows in (a, b))
        return squared_distances(first, second) / len(self._features.groups)

    def kernel(self) -> GraphKernel:
        return GraphKernel(self._features, self.nu, len(self.ranges))

    def limit_kernel(self) -> GraphKernel:
        """Without OTMANN, since size and speed follow counts, and far more networks are measured than trained."""
        return GraphKernel(self._features, (), len(self.ranges))

    # Parameters and rows

    def encode(self, params: Mapping[str, Any]) -> Array:
        entry = self.catalogue.entry(params[ARCHITECTURE], keep=True)
        return self._rows([Point(entry, self._units_in(params, self._usual))])[0]

    def _units_in(self, params: Mapping[str, Any], otherwise: tuple[float, ...]) -> tuple[float, ...]:
        found = (values.encode(params[name]) if name in params else None for name, values in self.ranges.items())
        return tuple(usual if unit is None else unit for unit, usual in zip(found, otherwise))

    def _rows(self, points: Sequence[Point]) -> Array:
        return np.array([(point.entry.number, *point.units) for point in points], float)

    def tried(self, rows: Array) -> list[Point]:
        """Trials of the history, as parents."""
        entries = self.catalogue.at(rows[:, 0])
        return [Point(entry, tuple(units), tag(entry.graph)) for entry, units in zip(entries, rows[:, 1:].tolist())]

    def first_admitted(self, points: Iterable[Point | None], admit: Admit, fixed: Mapping[str, Any]) -> Params | None:
        if ARCHITECTURE in fixed:
            points = [Point(self.catalogue.entry(fixed[ARCHITECTURE]), self._usual)]
        for point in points:
            if point and point.entry.allowed:
                params = {ARCHITECTURE: point.entry.candidate}
                for (name, values), unit in zip(self.ranges.items(), point.units):
                    params[name] = fixed.get(name, values.decode(unit))
                params |= {PARENT: point.parent} if point.parent not in (None, tag(point.entry.graph)) else {}
                if admit(params):
                    return params
        return None

    def objection(self, params: Mapping[str, Any]) -> str | None:
        if missing := [name for name in self.names if name not in params]:
            return f"{missing[0]!r} is missing"
        return None if self.catalogue.entry(params[ARCHITECTURE]).allowed else "the architecture breaks a limit"

    def key(self, params: Mapping[str, Any], names: Iterable[str] | None = None) -> str:
        if names is None or ARCHITECTURE in (names := list(names)):
            return self.catalogue.entry(params[ARCHITECTURE]).graph.key
        return repr([params.get(name) for name in names])

    # Choosing

    def _random(self, rng: np.random.Generator) -> Point:
        return Point(self.catalogue.entry(self.space.sample(rng)), _stepped(self._usual, rng))

    def _starts(self) -> list[Point]:
        return [Point(entry, self._usual, tag(entry.graph)) for entry in map(self.catalogue.entry, self.space.starts())]

    def child(self, point: Point, rng: np.random.Generator) -> Point | None:
        entry = self.catalogue.entry(self.space.mutate(point.entry.candidate, rng))
        return Point(entry, _stepped(point.units, rng), point.parent) if entry.allowed else None

    def draw(self, rng: np.random.Generator, admit: Admit, fixed: Mapping[str, Any]) -> Params | None:
        return self.first_admitted((self._random(rng) for _ in range(_DRAWS)), admit, fixed)

    def sample(self, rng: np.random.Generator, n: int, fixed: Mapping[str, Any] | None = None) -> Array:
        return self._rows([self._random(rng) for _ in range(n)])

    def initial(self, taken: Array, search: Search) -> Params | None:
        rng, admit, fixed, *_ = search
        return self.first_admitted(self._starts(), admit, fixed) or self.draw(rng, admit, fixed)

    def maximize(self, score: Score, seeds: Array, search: Search) -> Params | None:
        rng, admit, fixed, *_ = search
        if not (self.space.local and len(seeds)):
            drawn = [self._random(rng) for _ in range(_RANDOM_SEEDS)]
            return self.evolved(score, rng, drawn + self.tried(seeds), admit, fixed, self.mutants, rank_weights)
        parents = self.tried(seeds)
        chosen = rng.choice(len(parents), self.mutants, p=rank_weights(-np.arange(len(parents))))
        children = [child for index in chosen if (child := self.child(parents[index], rng))]
        return self.evolved(score, rng, children, admit, fixed, 0, rank_weights)

    def evolved(
        self,
        score: Score,
        rng: np.random.Generator,
        seeds: list[Point],
        admit: Admit,
        fixed: Mapping[str, Any],
        mutants: int,
        weights: Callable[[Array], Array],
    ) -> Params | None:
        """The best admitted among the space's starts, `seeds`, and `mutants` bred from them."""

        def scores(points: list[Point]) -> Array:
            return score(self._rows([point._replace(units=self._units_in(fixed, point.units)) for point in points]))

        seeds = [point for point in self._starts() + seeds if point.entry.allowed]
        if not seeds:
            return self.draw(rng, admit, fixed)
        ranked = evolve(seeds, self.child, scores, rng, mutants, key=_network, weights=weights)
        return self.first_admitted((point for point, _ in ranked), admit, fixed) or self.draw(rng, admit, fixed)

    # Storage

    def dump(self, params: Mapping[str, Any]) -> Params:
        """With the graph of a user's candidate, so that a report can draw it without the user's code."""
        graph = self.catalogue.entry(params[ARCHITECTURE]).graph
        stored = {**params, ARCHITECTURE: self.space.dump(params[ARCHITECTURE])}
        if not isinstance(graph, Architecture):
            stored[GRAPH] = {"labels": graph.labels, "edges": graph.edges, "masses": graph.masses}
        elif stored[ARCHITECTURE] != graph.to_text():
            stored[GRAPH] = graph.to_dict()
        return json.loads(json.dumps(stored, default=np.generic.item))

    def restore(self, stored: Mapping[str, Any]) -> Params:
        params = {name: value for name, value in stored.items() if name != GRAPH}
        return params | {ARCHITECTURE: self.space.restore(stored[ARCHITECTURE])}

    def describe(self) -> dict[str, Any]:
        costs = self.space.costs
        return {
            "kind": KIND,
            "nu": list(self.nu),
            "hyperparameters": {name: values.describe() for name, values in self.ranges.items()},
            "costs": costs and costs.to_dict(),
        }


def _stepped(units: tuple[float, ...], rng: np.random.Generator) -> tuple[float, ...]:
    return tuple(min(max(unit + _STEP * rng.normal(), 0.0), 1.0) if rng.random() < 0.5 else unit for unit in units)


def _network(point: Point) -> str:
    return point.entry.graph.key
