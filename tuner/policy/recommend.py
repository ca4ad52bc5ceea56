"""The models' own choice of setting, tried or not."""

from __future__ import annotations

import math

import numpy as np

from tuner.policy.context import Context
from tuner.policy.feasibility import log_feasible
from tuner.policy.refine import peak
from tuner.space import Array, Params

ROUNDS = 16  # of refinement: the best point often lies on a limit, and is reached by creeping along it
MOST_PROMISE = 0.25  # deviations below the best result that a cautious choice believes; more is extrapolation


def recommend(context: Context, probability: float, rounds: int = ROUNDS, caution: float = 0.0) -> Params | None:
    """The best expected first objective among settings at least this likely to be feasible; else the likeliest."""
    belief = context.beliefs.of(next(iter(context.problem.objectives)))
    if belief is None:
        return None
    feasible, history = log_feasible(context.beliefs), context.history
    floor = belief.gp.y.min() - MOST_PROMISE if caution else -np.inf

    def score(rows: Array) -> Array:
        shortfall = feasible(rows) - math.log(probability)
        mean, sd = belief.gp.predict(rows) if caution else (belief.gp.mean(rows), 0.0)
        return np.where(shortfall >= 0, -np.maximum(mean, floor) - caution * sd, shortfall - 1e3)

    def admit(params: Params) -> bool:
        setting = history.find(params)
        highest = setting and history.highest(setting)
        return setting is None or not (history.is_rejected(setting) or (highest and highest.error is not None))

    domain, found = context.problem.domain, peak(context, score, admit, rounds=rounds)
    tried = [history.settings[index] for index in history.leaders().tolist()]
    choices = [params for params in [found, *(s.params for s in tried)] if params and context.matches(params)]
    return choices[int(score(np.array([domain.encode(params) for params in choices])).argmax())] if choices else None
