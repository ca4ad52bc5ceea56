"""Maximising a score over rows of the unit cube.

A score is only ever called on whole batches of legal rows, so any acquisition works, and Python's overhead is paid a
few times a suggestion.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import norm

from tuner.space.domain import Array, Score, Search

STEP_LENGTHS = np.geomspace(0.004, 1.0, 10)[:, None]  # step lengths that are tried along the gradient
CLIMB_STEPS, LONGEST_CLIMB = 24, 0.1  # in a round of hill climbing; its shortest step is a thousand times less


def evolve(
    score: Score,
    rows: Array,
    seeds: Array,
    mutate: Callable[[Array, float], Array],
    is_allowed: Callable[[Array], bool],
    free: Array,
    search: Search,
) -> Iterator[Array]:
    """All that was scored, best first: `rows`, mutants of `seeds`, and then in each round mutants of the best rows and
    steps along the best one's gradient in the `free` columns.
    """
    config = search.config
    if len(seeds):
        parents = seeds[(len(seeds) * search.rng.random(search.scaled(config.local_candidates)) ** 2).astype(int)]
        rows = np.vstack([rows, mutate(parents, config.first_step)])
    values, line = score(rows), rows[:0]
    for round_ in range(search.scaled(config.rounds)):
        if not (elites := _best_distinct(rows, values, is_allowed, config.elites)):
            break
        best = rows[elites[0]]
        columns = np.flatnonzero(free & ~np.isnan(best))
        probes = np.repeat(best[None], len(columns), 0)
        probes[np.arange(len(columns)), columns] += 1e-5
        parents = rows[np.array(elites)[np.arange(search.scaled(config.children)) % len(elites)]]
        fresh = np.vstack([line, mutate(parents, config.later_step * 0.5**round_)])
        scored = score(np.vstack([fresh, probes]))
        line = _along_gradient(best, columns, scored[len(fresh) :], values[elites[0]])
        rows, values = np.vstack([rows, fresh]), np.concatenate([values, scored[: len(fresh)]])
    if len(line):
        rows, values = np.vstack([rows, line]), np.concatenate([values, score(line)])
    return (rows[index] for index in np.argsort(-values, kind="stable"))


def _best_distinct(rows: Array, values: Array, is_allowed: Callable[[Array], bool], count: int) -> list[int]:
    found: dict[bytes, int] = {}
    for index in np.argsort(-values, kind="stable").tolist():
        if is_allowed(rows[index]):
            found.setdefault(rows[index].tobytes(), index)
            if len(found) == count:
                break
    return list(found.values())


def _along_gradient(row: Array, columns: Array, probed: Array, value: float) -> Array:
    if not (len(columns) and math.isfinite(value) and np.isfinite(probed).all()):
        return row[None][:0]
    slope = probed - value
    slope[((row[columns] <= 0) & (slope < 0)) | ((row[columns] >= 1) & (slope > 0))] = 0
    rows = np.repeat(row[None], len(STEP_LENGTHS), 0)
    rows[:, columns] = np.clip(row[columns] + STEP_LENGTHS * (slope / (norm(slope, check_finite=False) or 1)), 0, 1)
    return rows


def hill_climb(score: Score, row: Array, columns: list[int], rng: np.random.Generator, rounds: int) -> list[Array]:
    """Ever better rows that differ from `row` in `columns`, best first. It needs no gradient, so a cliff is fine."""
    path: list[Array] = []
    length, heading = LONGEST_CLIMB, np.zeros(len(columns))
    for _ in range(rounds):
        steps = rng.standard_normal((CLIMB_STEPS, len(columns))) * length * 1e-3 ** rng.random((CLIMB_STEPS, 1)) ** 2
        steps[::2] = heading * 8 ** rng.uniform(-1, 1, (CLIMB_STEPS // 2, 1)) + steps[::2] * (0.3 if path else 1.0)
        steps[0] = 0.0
        rows = np.repeat(row[None], CLIMB_STEPS, 0)
        rows[:, columns] = np.clip(row[columns] + steps, 0.0, 1.0)
        if best := int(score(rows).argmax()):
            heading, row = rows[best, columns] - row[columns], rows[best]
            path.insert(0, row)
        length = min(4 * float(np.abs(heading).max()), LONGEST_CLIMB) if best else length / 3
    return path
