"""A space of named parameters. A row holds one coordinate a parameter, and NaN where it is inactive."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

import tuner.space.optimiser as optimiser
from tuner.space.dimensions import UNSET, Choice, Dimension, Float, dimension_from
from tuner.space.domain import Admit, Array, Domain, Params, Score, Search
from tuner.space.values import from_json, to_json

MAX_PARAMETERS = 2_000  # far past where any model learns from a few hundred results
MAX_DRAWS = 100_000  # random draws; if `where=` allows none of them, it counts as impossible
MAX_GRID = 1_000_000  # finite spaces up to this size are listed in full before they are called exhausted
_MAX_STRETCH = 100.0  # two decades; a range's floor, such as 1e-8, is often arbitrary
_ARC = math.pi / 2  # the angle that a conditional number's range covers in `features`


class Space(Domain):
    """`where` is a known constraint: it gets a configuration's exact values as a dict, and says whether to allow it."""

    dimensions: dict[str, Dimension]

    def __init__(self, dimensions: Mapping[str, Dimension], where: Callable[[Params], bool] | None = None) -> None:
        _check(dimensions := flattened(dimensions) if isinstance(dimensions, Mapping) else dimensions)
        self.dimensions, self.where = dict(dimensions), where
        self.names, self.width = tuple(dimensions), len(dimensions)
        dims = list(self.dimensions.values())
        self.column = {name: column for column, name in enumerate(self.names)}
        try:
            self._order = list(TopologicalSorter({name: d.when for name, d in dimensions.items()}).static_order())
        except CycleError as error:
            raise ValueError(f"conditions form a circle: {' -> '.join(error.args[1])}") from None
        self._switches = {
            name: {parent: [dimensions[parent].encode(v) for v in values] for parent, values in d.when.items()}
            for name in self._order
            if (d := dimensions[name]).when
        }
        self.counts = np.array([d.count for d in dims], float)
        self.categorical = np.array([isinstance(d, Choice) for d in dims])
        self.continuous = np.isinf(self.counts)
        self.size = math.prod(self.counts.tolist())  # an upper bound, where there are conditions
        self._single = np.flatnonzero(self.counts == 1)
        stepped = [(i, d) for i, d in enumerate(dims) if isinstance(d, Float) and d.step]
        self._stepped = np.array([i for i, _ in stepped], int)
        self._grids = np.array([(d.origin, d.span, d.low, d.step, d.count, d.log) for _, d in stepped], float).T

        ratios = np.array([d.high / d.low if isinstance(d, Float) and not d.log and d.low > 0 else 1.0 for d in dims])
        self._stretched = np.flatnonzero(ratios >= 10)
        self._stretch = np.minimum(ratios[self._stretched], _MAX_STRETCH)
        conditional = np.array([bool(d.when) for d in dims])
        self._plain = np.flatnonzero(~self.categorical & ~conditional)
        self._arcs = np.flatnonzero(~self.categorical & conditional)
        hot = [(i, k) for i, d in enumerate(dims) if isinstance(d, Choice) for k in range(d.count)]
        self._hot_column, self._hot_index = np.array(hot, int).reshape(-1, 2).T
        self.feature_owner = np.concatenate([self._plain, self._arcs, self._arcs, self._hot_column])

    # One configuration at a time

    def is_active(self, name: str, params: Mapping[str, Any]) -> bool:
        return name not in self._switches or all(
            parent in params and self.dimensions[parent].encode(params[parent]) in codes
            for parent, codes in self._switches[name].items()
        )

    def encode(self, params: Mapping[str, Any]) -> Array | None:
        row = []
        for name, dimension in self.dimensions.items():
            if name in params:
                row.append(dimension.encode(params[name]))
            elif not self.is_active(name, params):
                row.append(math.nan)
            elif dimension.default is not UNSET:  # a result from before this parameter was added
                row.append(dimension.encode(dimension.default))
            else:
                row.append(math.nan if isinstance(dimension, Choice) else 0.5)
        return None if None in row else np.array(row, float)

    def decode(self, row: Array, exact: Mapping[str, Any] | None = None) -> Params:
        """`exact` has values to take as they are, since a coordinate may have rounded them."""
        pairs = zip(self.dimensions.items(), row.tolist())
        params = {name: dimension.decode(u) for (name, dimension), u in pairs if not math.isnan(u)}
        return params | {name: value for name, value in exact.items() if name in params} if exact else params

    def objection(self, params: Mapping[str, Any]) -> str | None:
        for name, value in params.items():
            if name not in self.dimensions:
                return f"{name!r} is not a parameter of the space, which has {', '.join(self.names)}"
            if not self.dimensions[name].holds(value):
                return f"{name}={value!r} is outside {self.dimensions[name]!r}"
        for name in self.names:
            if self.is_active(name, params) != (name in params):
                return f"{name!r} is given, but its condition is not met" if name in params else f"{name!r} is missing"
        return None if self.allows(params) else "it breaks the known constraint (where=)"

    def allows(self, params: Mapping[str, Any]) -> bool:
        return self.where is None or bool(self.where(dict(params)))

    def guess(self) -> Params:
        return {name: d.default for name, d in self.dimensions.items() if d.default is not UNSET}

    def grid(self, fixed: Mapping[str, Any]) -> Iterator[Params]:
        """Every configuration of a finite space, once."""

        def extend(params: Params, depth: int) -> Iterator[Params]:
            if depth == self.width:
                yield {name: params[name] for name in self.names if name in params}
            elif not self.is_active(name := self._order[depth], params):
                yield from extend(params, depth + 1)
            else:
                dimension = self.dimensions[name]
                for value in [fixed[name]] if name in fixed else map(dimension.at, range(int(dimension.count))):
                    yield from extend({**params, name: value}, depth + 1)

        return extend({}, 0)

    # Many rows at once

    def sample(self, rng: np.random.Generator, n: int, fixed: Mapping[str, Any] | None = None) -> Array:
        return self.from_unit(rng.random((n, self.width)), fixed)

    def from_unit(self, points: Array, fixed: Mapping[str, Any] | None = None) -> Array:
        """Rows for points of the unit cube."""
        return self.snap(points * np.where(self.categorical, self.counts, 1.0), fixed)

    def snap(self, rows: Array, fixed: Mapping[str, Any] | None = None) -> Array:
        """The nearest legal rows, so that a model only ever scores values that can really be tried."""
        rows = np.minimum(np.maximum(rows, 0.0), np.where(self.categorical, self.counts - 1, 1.0))
        if self._hot_column.size:
            np.floor(rows, out=rows, where=self.categorical)
        if self._single.size:
            rows[:, self._single] = 0.0
        if self._stepped.size:
            origin, span, low, step, count, log = self._grids
            log = log > 0
            values = origin + rows[:, self._stepped] * span
            np.exp(values, out=values, where=log)
            values = low + step * np.minimum(np.maximum(np.rint((values - low) / step), 0), count - 1)
            rows[:, self._stepped] = (np.log(values, out=values, where=log) - origin) / span
        for name, value in (fixed or {}).items():
            rows[:, self.column[name]] = self.dimensions[name].encode(value)
        for name, parents in self._switches.items():
            for parent, codes in parents.items():
                active = (np.abs(rows[:, self.column[parent]] - np.array(codes)[:, None]) < 1e-12).any(0)
                rows[~active, self.column[name]] = np.nan
        return rows

    def features(self, rows: Array) -> Array:
        """Coordinates in which distance means something; `feature_owner` gives each one's parameter.

        All choices are equally far apart. A conditional number lies on an arc around "inactive", so that
        being switched off is equally far from each of its values. A positive range that spans a factor of ten on a
        linear scale is taken mostly to a log scale, since its small values usually differ the most.
        """
        if self._stretched.size:
            rows, u = rows.copy(), rows[:, self._stretched]
            rows[:, self._stretched] = 0.25 * u + 0.75 * np.log1p(np.maximum(u, 0) * self._stretch) / np.log1p(
                self._stretch
            )
        if self._plain.size == self.width:
            return rows - 0.5
        parts = [rows[:, self._plain] - 0.5]
        if self._arcs.size:
            angle = (rows[:, self._arcs] - 0.5) * _ARC
            arc = np.hstack([np.sin(angle), np.cos(angle)]) / _ARC
            arc[np.isnan(arc)] = 0.0
            arc[:, self._arcs.size :] -= 0.5
            parts.append(arc)
        parts.append((rows[:, self._hot_column] == self._hot_index) * math.sqrt(0.5))
        return np.concatenate(parts, axis=1)

    def extremeness(self, rows: Array) -> Array:
        if not self._plain.size:
            return np.zeros(len(rows))
        fourth_powers = np.square(np.square(2 * self.features(rows)[:, : self._plain.size]))
        return (fourth_powers - 0.2).sum(1) / math.sqrt(self._plain.size + 2 * self._arcs.size)

    def shared_choices(self) -> list[Array]:
        """For each set of choices that several parameters share: their places in `features`, parameters x choices."""
        groups: dict[tuple[str, ...], list[Array]] = {}
        for name, dimension in self.dimensions.items():
            if isinstance(dimension, Choice) and dimension.count > 1:
                labels = [repr(value) for value in dimension.describe()["choices"]]
                places = np.flatnonzero(self.feature_owner == self.column[name])
                groups.setdefault(tuple(sorted(labels)), []).append(places[np.argsort(labels)])
        return [np.array(group) for group in groups.values() if len(group) > 1]

    def mutate(self, parents: Array, rng: np.random.Generator, step: float, fixed: Mapping[str, Any]) -> Array:
        """Each child changes between one and all of its parent's values, by up to about `step`."""
        n, width = parents.shape
        uniform, chance = rng.random((2, n, width))
        share, size = rng.random((2, n, 1))
        changed = chance < np.where(self.categorical, 0.7 / width, width**-share)
        changed[np.arange(n), chance.argmin(1)] = True
        # A step shorter than the grid would be rounded away.
        steps = rng.standard_normal((n, width)) * np.maximum(step * 2 * 0.1**size, 0.8 / self.counts)
        rows = parents + changed * steps
        if self.categorical.any():
            counts = np.where(self.categorical, self.counts, 1)
            other = (parents + 1 + np.floor(uniform * (counts - 1))) % counts
            rows = np.where(self.categorical & changed, other, rows)
            uniform = uniform * counts
        return self.snap(np.where(np.isnan(rows), uniform, rows), fixed)

    # Choosing configurations

    def first_admitted(self, rows: Iterable[Array], admit: Admit, fixed: Mapping[str, Any]) -> Params | None:
        candidates = (self.decode(row, fixed) for row in rows)
        return next((params for params in candidates if self.allows(params) and admit(params)), None)

    def draw(self, rng: np.random.Generator, admit: Admit, fixed: Mapping[str, Any]) -> Params | None:
        is_large = math.prod(d.count for name, d in self.dimensions.items() if name not in fixed) > MAX_GRID
        for count in (1, 30, 1_000, *[1_000] * (MAX_DRAWS // 1_000 * is_large)):
            if found := self.first_admitted(self.sample(rng, count, fixed), admit, fixed):
                return found
        return None if is_large else next((p for p in self.grid(fixed) if self.allows(p) and admit(p)), None)

    def initial(self, taken: Array, search: Search) -> Params | None:
        """Near the middle first, and then away from what is taken."""
        rng, admit, fixed, config, _ = search
        points = rng.random((config.design_candidates, self.width))
        spread = min(config.first_spread + config.spread_growth * len(taken), config.widest_spread)
        rows = self.from_unit(np.where(self.categorical, points, round(0.5 - spread / 2, 9) + spread * points), fixed)
        if len(taken):
            rows = rows[np.argsort(-self.squared_distances(rows, taken[-64:]).min(1), kind="stable")]
        return self.first_admitted(rows, admit, fixed) or self.draw(rng, admit, fixed)

    def maximize(self, score: Score, seeds: Array, search: Search) -> Params | None:
        rng, admit, fixed, config, _ = search
        free = self.continuous & np.array([name not in fixed for name in self.names])
        ranked = optimiser.evolve(
            score,
            self.sample(rng, search.scaled(config.uniform_candidates), fixed),
            seeds,
            lambda parents, step: self.mutate(parents, rng, step, fixed),
            lambda row: self.where is None or self.allows(self.decode(row, fixed)),
            free,
            search,
        )
        return self.first_admitted(ranked, admit, fixed) or self.draw(rng, admit, fixed)

    def refine(self, score: Score, found: Params, rounds: int, search: Search) -> Params:
        free = [name for name in found if self.continuous[self.column[name]] and name not in search.fixed]
        columns, held = [self.column[name] for name in free], {n: v for n, v in found.items() if n not in free}
        rows = optimiser.hill_climb(score, np.asarray(self.encode(found)), columns, search.rng, rounds) if free else []
        return self.first_admitted(rows, search.admit, held) or found

    # Storage

    def dump(self, params: Mapping[str, Any]) -> Params:
        known = self.dimensions
        return {name: known[name].dump(v) if name in known else to_json(v) for name, v in params.items()}

    def restore(self, stored: Mapping[str, Any]) -> Params:
        known = self.dimensions
        return {name: known[name].restore(v) if name in known else from_json(v) for name, v in stored.items()}

    def describe(self) -> dict[str, Any]:
        described = {name: dimension.describe() for name, dimension in self.dimensions.items()}
        for name in self._switches:
            described[name]["when"] = {
                parent: [self.dimensions[parent].dump(value) for value in values]
                for parent, values in self.dimensions[name].when.items()
            }
        return {"kind": "space", "dimensions": described}

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> Space:
        return cls({name: dimension_from(entry) for name, entry in description["dimensions"].items()})


def flattened(nested: Mapping[str, Any], leaves: Collection[str] = (), prefix: str = "") -> dict[str, Any]:
    """{"opt": {"lr": x}} as {"opt.lr": x}. The value of one of `leaves` may itself be a dict."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        name = f"{prefix}{key}" if prefix else key
        is_branch = isinstance(value, Mapping) and value and name not in leaves
        inner = flattened(value, leaves, f"{name}.") if is_branch else {name: value}
        for twice in flat.keys() & inner.keys():
            raise ValueError(f"{twice!r} is given twice")
        flat |= inner
    return flat


def _check(dimensions: Mapping[str, Dimension]) -> None:
    if not isinstance(dimensions, Mapping):
        raise TypeError(f"a space maps names to Float, Int or Choice, not {dimensions!r}")
    if not 0 < len(dimensions) <= MAX_PARAMETERS:
        raise ValueError(f"a space needs 1 to {MAX_PARAMETERS:,} parameters, not {len(dimensions):,}")
    for name, dimension in dimensions.items():
        if not isinstance(name, str) or not isinstance(dimension, Dimension):
            raise TypeError(f"space[{name!r}] must be a tuner.Float, tuner.Int or tuner.Choice, not {dimension!r}")
    for name, dimension in dimensions.items():
        for parent, values in dimension.when.items():
            if parent not in dimensions:
                raise ValueError(f"{name!r} depends on {parent!r}, which is not in the space")
            if math.isinf(dimensions[parent].count):
                raise ValueError(f"{name!r} depends on {parent!r}, which is continuous; use a Choice or an Int")
            if not values:
                raise ValueError(f"{name!r} would never be active: it lists no values of {parent!r}")
            for value in values:
                if not dimensions[parent].holds(value):
                    raise ValueError(f"{name!r} depends on {parent}={value!r}, outside {dimensions[parent]!r}")
