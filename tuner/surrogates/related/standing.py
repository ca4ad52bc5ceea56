"""How well each related run ranks the present results, after Feurer, Letham and Bakshy (2018).

A pair of results at one fidelity is in the order that a run expects with a chance that is logistic in the gap between
its scores. Against a coin's toss, that gives each run a log likelihood ratio. Pairs share their trials, so the mean
over pairs is counted once for each trial.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logsumexp, softmax

from tuner.config import Config
from tuner.history import Observations
from tuner.space import Array

MOST_PAIRS = 512  # which bounds the time


class Standing(NamedTuple):
    """Each array has a value for each run."""

    evidence: Array  # the log likelihood ratio
    agreement: Array  # the share of pairs that it puts in the right order
    weights: Array  # they sum to 1
    relevance: float  # the chance that the runs say anything about this problem


def standing(results: Observations, scores: Array, config: Config) -> Standing:
    """`scores` has each run's score for each of the results. A failure is infinite, and worse at any fidelity."""
    same_fidelity = (results.log_gaps[:, None] == results.log_gaps).all(2) | np.isinf(results.values)
    is_ordered = (results.values[:, None] < results.values) & (results.trials[:, None] != results.trials)
    better, worse = np.nonzero(same_fidelity & is_ordered)
    evidence, agreement = np.zeros(scores.shape[1]), np.full(scores.shape[1], 0.5)
    if len(better):
        trials = len(np.unique(results.trials[np.append(better, worse)]))
        some = np.linspace(0, len(better) - 1, min(len(better), MOST_PAIRS)).astype(int)
        gaps, stray = scores[worse[some]] - scores[better[some]], config.related_stray_pairs
        evidence = np.log(stray + 2 * (1 - stray) * expit(gaps)).mean(0) * (trials - 1) * config.related_sharpness
        agreement = (gaps > 0).mean(0)
    log_odds = math.log(config.related_odds / len(evidence)) + logsumexp(evidence)
    return Standing(evidence, agreement, softmax(evidence), float(expit(log_odds)))
