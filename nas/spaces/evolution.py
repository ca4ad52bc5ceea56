"""NASBOT's evolutionary maximiser, for candidates of any kind."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable

import numpy as np
from numpy.typing import ArrayLike

_TRIES_PER_CHILD = 10  # a small space runs out of new mutants


def evolve[Candidate](
    seeds: Iterable[Candidate],
    mutate: Callable[[Candidate, np.random.Generator], Candidate | None],
    score: Callable[[list[Candidate]], ArrayLike],
    rng: np.random.Generator,
    evaluations: int = 200,
    exclude: Iterable[Candidate] = (),
    key: Callable[[Candidate], Hashable] = lambda candidate: candidate,
    weights: Callable[[np.ndarray], np.ndarray] | None = None,
) -> list[tuple[Candidate, float]]:
    """Maximise `score` by evolution. Returns (candidate, score) pairs, the highest first.

    Args:
        seeds: The first generation.
        mutate: Takes a candidate and `rng`, and returns a child, or None to reject its own draw.
        score: Takes a list of candidates, and returns a number for each. One that scores -inf or NaN is not returned,
            and breeds only while no other can.
        rng: The source of randomness.
        evaluations: The most distinct mutants to score, beyond the seeds.
        exclude: Candidates that may breed but are not returned.
        key: Equal for candidates that are the same.
        weights: Turns the scores into chances of breeding; NASBOT's by default.
    """
    population: list[Candidate] = []
    scores = np.empty(0)
    distinct = {key(seed): seed for seed in seeds}
    if not distinct:
        raise ValueError("evolution needs at least one seed")
    seen, generation = set(distinct), list(distinct.values())
    generation_size = int(np.clip(3 * math.sqrt(evaluations), 5, 100))
    while generation:
        values = np.asarray(score(generation), dtype=float)
        if values.shape != (len(generation),):
            raise ValueError(f"score must give one number for each of {len(generation)} candidates, got {values.shape}")
        population += generation
        scores = np.concatenate([scores, values])
        wanted = min(generation_size, evaluations + len(distinct) - len(population))
        generation = []
        for parent in rng.choice(len(population), wanted * _TRIES_PER_CHILD, p=(weights or parent_weights)(scores)):
            child = mutate(population[parent], rng)
            if child is not None and (identity := key(child)) not in seen:
                seen.add(identity)
                generation.append(child)
                if len(generation) == wanted:
                    break
    excluded = set(map(key, exclude))
    ranked = [(population[i], float(scores[i])) for i in np.argsort(-scores, kind="stable") if scores[i] > -np.inf]
    return [pair for pair in ranked if key(pair[0]) not in excluded]


def parent_weights(scores: np.ndarray) -> np.ndarray:
    """The chance of breeding, in proportion to exp(score / (2 * standard deviation))."""
    usable = np.isfinite(scores)
    weights = usable.astype(float) if usable.any() else np.ones(len(scores))
    if usable.any() and (spread := scores[usable].std()) > 0:
        weights[usable] = np.exp((scores[usable] - scores[usable].max()) / (2 * spread))
    return weights / weights.sum()


def rank_weights(scores: np.ndarray) -> np.ndarray:
    """Chances that fall with rank alone, for scores such as log improvement, whose long tail swamps a deviation."""
    weights = np.empty(len(scores))
    weights[np.argsort(-scores, kind="stable")] = (2.0 + np.arange(len(scores))) ** -1.5
    return weights / weights.sum()


def published_evaluations(step: int) -> int:
    """How many mutants NASBOT scores to choose its network number `step`."""
    return int(np.clip(25 * math.sqrt(step), 50, 500))
