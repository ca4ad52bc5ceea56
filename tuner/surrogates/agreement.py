"""Whether the earliest steps of a training say anything about the later ones.

Under a warm-up they mostly show how short the warm-up is, and a search that believes them does worse than one that
never looks. On other curves they rule most trials out at a third of the cost. Every job passes them on its way, so the
search can see for itself which is the case.
"""

from __future__ import annotations

import math

import numpy as np

from tuner.config import Config
from tuner.history import History
from tuner.history.records import Metrics
from tuner.space import Array


def concordance(early: Array, later: Array, share: float) -> float:
    """Of the pairs with one of the best `share` at `later`, the share that were in that order early; a tie is half."""
    best = np.argsort(later, kind="stable")[: math.ceil(share * len(later)), None]
    ordered = later > later[best]
    return float(np.mean(np.sign(early - early[best])[ordered] + 1) / 2) if ordered.any() else 0.5


def first_useful_step(history: History, config: Config) -> int:
    """The lowest rung of the resumable axis at which to believe a result; 0 if there is none to doubt."""
    problem = history.problem
    if not problem.rung_steps:
        return 0
    least = config.trusted_share * problem.top[str(problem.resumable)]
    *doubted, trusted = problem.rung_steps[: np.searchsorted(problem.rung_steps, least) + 1]
    first = trusted if doubted else 0
    for step in reversed(doubted):
        # There are no pairs for a rung that lies beyond where runs end by themselves.
        if pairs := history.passed_both(step, trusted, config.agreement_jobs):
            if not all(_agree(pairs, metric, sign, config) for metric, sign in problem.objectives.items()):
                break
            first = step
    return first


def _agree(pairs: list[tuple[Metrics, Metrics]], metric: str, sign: int, config: Config) -> bool:
    values = np.array([(sign * a[metric], sign * b[metric]) for a, b in pairs if metric in a and metric in b])
    if not len(values):
        return True  # it is not reported on the way
    found, weight = concordance(values[:, 0], values[:, 1], config.agreement_among), config.agreement_weight
    return (weight * config.agreement_prior + len(values) * found) / (weight + len(values)) >= config.agreement_needed
