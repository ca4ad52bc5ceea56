"""Whether the earliest steps of a training say anything about the later ones.

Under a warm-up they mostly show how short the warm-up is, and a search that believes them does worse than one that
never looks. On other curves they rule most trials out at a third of the cost. Every job passes them on its way, so the
search can see for itself which is the case.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tuner.config import Config
from tuner.history import History, Observations
from tuner.history.records import Metrics
from tuner.space import Array, Problem

SAME_SHARE = math.log(1.5)  # the log gaps within which another run's step stands for one of ours


def concordance(early: Array, later: Array, share: float) -> float:
    """Of the pairs with one of the best `share` at `later`, the share that were in that order early; a tie is half."""
    best = np.argsort(later, kind="stable")[: math.ceil(share * len(later)), None]
    ordered = later > later[best]
    return float(np.mean(np.sign(early - early[best])[ordered] + 1) / 2) if ordered.any() else 0.5


class Agreement(NamedTuple):
    concordance: float
    jobs: float  # that it rests on

    def pooled(self, other: Agreement) -> Agreement:
        jobs = self.jobs + other.jobs
        return Agreement((self.concordance * self.jobs + other.concordance * other.jobs) / jobs, jobs)


def _in_doubt(problem: Problem, config: Config) -> tuple[list[int], int]:
    """The rungs of the resumable axis that are in doubt, and the first that is not."""
    if not problem.rung_steps:
        return [], 0
    least = config.trusted_share * problem.top[str(problem.resumable)]
    *doubted, trusted = problem.rung_steps[: np.searchsorted(problem.rung_steps, least) + 1]
    return doubted, trusted


def first_useful_step(history: History, config: Config, earlier: Mapping[int, Agreement]) -> int:
    """The lowest rung of the resumable axis at which to believe a result; 0 if there is none to doubt."""
    doubted, trusted = _in_doubt(history.problem, config)
    first, objectives = trusted if doubted else 0, history.problem.objectives.items()
    for step in reversed(doubted):
        prior = Agreement(config.agreement_prior, config.agreement_weight)
        prior = prior.pooled(earlier[step]) if step in earlier else prior
        # There are no pairs for a rung that lies beyond where runs end by themselves.
        if (pairs := history.passed_both(step, trusted, config.agreement_jobs)) or step in earlier:
            if not all(_agree(pairs, metric, sign, prior, config) for metric, sign in objectives):
                break
            first = step
    return first


def _agree(pairs: list[tuple[Metrics, Metrics]], metric: str, sign: int, prior: Agreement, config: Config) -> bool:
    values = np.array([(sign * a[metric], sign * b[metric]) for a, b in pairs if metric in a and metric in b])
    if pairs and not len(values):
        return True  # it is not reported on the way
    found = prior.pooled(_agreement(values, config)) if pairs else prior
    return found.concordance >= config.agreement_needed


def _agreement(values: Array, config: Config) -> Agreement:
    return Agreement(concordance(values[:, 0], values[:, 1], config.agreement_among), len(values))


def earlier_agreement(curves: list[tuple[Observations, int]], problem: Problem, config: Config) -> dict[int, Agreement]:
    """For each rung in doubt, that of other runs at about the same shares of their steps.

    Each run is given as its results, and the place of its resumable axis.
    """
    (doubted, trusted), found = _in_doubt(problem, config), {}
    for step in doubted:
        log_gaps = problem.axes[str(problem.resumable)].log_gap(np.array([step, trusted]))
        pairs = (_pairs(results, axis, log_gaps)[-config.agreement_jobs :] for results, axis in curves)
        if each := [_agreement(values, config) for values in pairs if len(values) > 1]:
            share, jobs = reduce(Agreement.pooled, each)
            found[step] = Agreement(share, min(jobs, config.related_agreement_weight))
    return found


def _pairs(results: Observations, axis: int, log_gaps: Array) -> Array:
    """Trainings x 2: the results that are nearest to two log gaps on an axis, of those that have both."""
    misses = np.abs(results.log_gaps[:, axis, None] - log_gaps)
    plain = np.delete(results.log_gaps, axis, 1)
    nearest: tuple[dict[Any, float], dict[Any, float]] = ({}, {})
    for at in np.argsort(-misses.min(1), kind="stable").tolist():
        if misses[at].min() < SAME_SHARE:
            nearest[misses[at].argmin()][results.array[at, 0], *plain[at]] = results.array[at, 1]
    return np.array([(value, nearest[1][key]) for key, value in nearest[0].items() if key in nearest[1]])
