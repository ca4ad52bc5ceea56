"""Settings to try before the objective has a model: what the user knows, then a spread."""

from __future__ import annotations

import numpy as np

from tuner.policy.context import Context
from tuner.policy.feasibility import log_feasible
from tuner.space import Params

MISSES_BEFORE_STEERING = 4  # rejections or failures that it takes to model where they happen


def first_design(context: Context) -> Params | None:
    history, domain = context.history, context.problem.domain
    taken = history.rows.array[[setting.index for setting in history.settings[-256:] if setting.modelled]]
    for known in [*filter(None, [domain.guess(), *context.hints])][len(history.settings) :]:
        if params := domain.initial(context.rng, taken[:0], context.admit, {**known, **context.fixed}):
            return params
    misses = len(history.settings) - history.trained - len(history.waiting) + history.failures
    if misses < MISSES_BEFORE_STEERING:
        return domain.initial(context.rng, taken, context.admit, context.fixed)
    # Any setting that is likely to pass will do, so ties go to the random candidates that are scored first.
    feasible = log_feasible(context.beliefs)
    return domain.maximize(
        lambda rows: np.minimum(feasible(rows), np.log(0.5)), context.rng, taken[-8:], context.admit, context.fixed
    )
