"""Finding settings in a `Space`: at random, spread out, or at the peak of a score.

A score is only ever called on whole batches of legal rows, so any acquisition works, and Python's overhead is
paid a few times a suggestion.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.linalg import norm

from tuner.space.domain import Admit, Array, Params, Score

if TYPE_CHECKING:
    from tuner.space.space import Space

MAX_DRAWS = 100_000  # a known constraint that fewer settings than one in this many meet counts as impossible
MAX_GRID = 1_000_000  # finite spaces up to this size are listed in full before they are called exhausted
UNIFORM, LOCAL = 160, 160  # candidates of the first round: anywhere, and near the seeds
ROUNDS, ELITES, CHILDREN = 3, 4, 80  # later rounds; more of any did not lower regret in the arena
STEP_LENGTHS = np.geomspace(0.004, 1.0, 10)[:, None]  # tried along the gradient


def draw(space: Space, rng: np.random.Generator, admit: Admit, fixed: Mapping[str, Any]) -> Params | None:
    for batch in (1, 30, 1_000):
        if found := _first(space, space.sample(rng, batch, fixed), admit, fixed):
            return found
    free = math.prod(d.count for name, d in space.dimensions.items() if name not in fixed)
    if free > MAX_GRID:
        batches = (_first(space, space.sample(rng, 1_000, fixed), admit, fixed) for _ in range(MAX_DRAWS // 1_000))
        return next(filter(None, batches), None)
    return next((params for params in space.grid(fixed) if space.allows(params) and admit(params)), None)


def spread(
    space: Space, rng: np.random.Generator, taken: Array, admit: Admit, fixed: Mapping[str, Any]
) -> Params | None:
    """Near the middle first, where users tend to put good values; then away from what is taken."""
    points = rng.random((32, space.width))
    if not len(taken):
        rows = space.from_unit(np.where(space.categorical, points, 0.4 + 0.2 * points), fixed)
    else:
        rows = space.from_unit(np.where(space.categorical, points, 0.15 + 0.7 * points), fixed)
        gaps = ((space.features(rows)[:, None] - space.features(taken[-64:])) ** 2).sum(2).min(1)
        rows = rows[np.argsort(-gaps, kind="stable")]
    return _first(space, rows, admit, fixed) or draw(space, rng, admit, fixed)


def maximize(
    space: Space, score: Score, rng: np.random.Generator, seeds: Array, admit: Admit, fixed: Mapping[str, Any]
) -> Params | None:
    """A broad first round, then rounds that mutate the best rows and follow the leader's gradient."""
    rows = space.sample(rng, UNIFORM, fixed)
    if len(seeds):
        parents = seeds[(len(seeds) * rng.random(LOCAL) ** 2).astype(int)]
        rows = np.vstack([rows, mutate(space, parents, rng, 0.3, fixed)])
    movable = space.continuous.copy()
    movable[[space.column[name] for name in fixed]] = False
    values = score(rows)
    line = rows[:0]
    for round_ in range(ROUNDS):
        order = _allowed(space, rows, np.argsort(-values, kind="stable"), fixed)
        if not order:
            break
        leader = rows[order[0]]
        columns = np.flatnonzero(movable & ~np.isnan(leader))
        probes = np.repeat(leader[None], len(columns), 0)
        probes[np.arange(len(columns)), columns] += 1e-5
        parents = rows[np.array(order)[np.arange(CHILDREN) % len(order)]]
        fresh = np.vstack([line, mutate(space, parents, rng, 0.2 * 0.5**round_, fixed)])
        scored = score(np.vstack([fresh, probes]))
        line = _along(leader, columns, scored[len(fresh) :], values[order[0]])
        rows, values = np.vstack([rows, fresh]), np.concatenate([values, scored[: len(fresh)]])
    if len(line):
        rows, values = np.vstack([rows, line]), np.concatenate([values, score(line)])
    ranked = (rows[i] for i in np.argsort(-values, kind="stable"))
    return _first(space, ranked, admit, fixed) or draw(space, rng, admit, fixed)


def mutate(space: Space, parents: Array, rng: np.random.Generator, reach: float, fixed: Mapping[str, Any]) -> Array:
    """Each child changes between one and all of its parent's values, by steps of up to about `reach`."""
    n, width = parents.shape
    uniform, chance = rng.random((2, n, width))
    share, size = rng.random((2, n, 1))
    changed = chance < np.where(space.categorical, 0.7 / width, width**-share)
    changed[np.arange(n), chance.argmin(1)] = True
    # A step shorter than the grid would be rounded away.
    steps = rng.standard_normal((n, width)) * np.maximum(reach * 2 * 0.1**size, 0.8 / space.counts)
    rows = parents + changed * steps
    if space.categorical.any():
        counts = np.where(space.categorical, space.counts, 1)
        other = (parents + 1 + np.floor(uniform * (counts - 1))) % counts
        rows = np.where(space.categorical & changed, other, rows)
        uniform = uniform * counts
    return space.snap(np.where(np.isnan(rows), uniform, rows), fixed)


def _along(row: Array, columns: Array, probed: Array, value: float) -> Array:
    """Rows along the gradient that the probes measured."""
    if not (len(columns) and math.isfinite(value) and np.isfinite(probed).all()):
        return row[None][:0]
    slope = probed - value
    slope[((row[columns] <= 0) & (slope < 0)) | ((row[columns] >= 1) & (slope > 0))] = 0
    rows = np.repeat(row[None], len(STEP_LENGTHS), 0)
    rows[:, columns] = np.clip(row[columns] + STEP_LENGTHS * (slope / (norm(slope, check_finite=False) or 1)), 0, 1)
    return rows


def _setting(space: Space, row: Array, fixed: Mapping[str, Any]) -> Params:
    params = space.decode(row)
    return params | {name: value for name, value in fixed.items() if name in params}


def _first(space: Space, rows: Iterable[Array], admit: Admit, fixed: Mapping[str, Any]) -> Params | None:
    settings = (_setting(space, row, fixed) for row in rows)
    return next((params for params in settings if space.allows(params) and admit(params)), None)


def _allowed(space: Space, rows: Array, order: Array, fixed: Mapping[str, Any]) -> list[int]:
    """The first few distinct rows in `order` that meet the known constraint."""
    found: dict[bytes, int] = {}
    for index in order.tolist():
        if space.where is None or space.allows(_setting(space, rows[index], fixed)):
            found.setdefault(rows[index].tobytes(), index)
            if len(found) == ELITES:
                break
    return list(found.values())
