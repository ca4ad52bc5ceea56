"""Random cheap runs among the model's own. On plateaus and cliffs, a model alone sticks to the corners of a space."""

from __future__ import annotations

import math

import numpy as np

from tuner.policy.feasibility import log_feasible
from tuner.policy.outlook import WORTHWHILE_SHARE, Outlook
from tuner.policy.pending import log_apart
from tuner.space import Array, Params, Space

EVERY = 4  # one new setting in this many; from trials in the arena
SAMPLE = 64  # random settings that place the median


def wander(outlook: Outlook, stage: int) -> Params | None:
    """A random setting from the better half of the space, if it is time for one and a run to `stage` is cheap."""
    context, history, space = outlook.context, outlook.history, outlook.problem.domain
    if len(history.settings) % EVERY or not history.paused or not isinstance(space, Space):
        return None
    sample = space.sample(context.rng, SAMPLE, context.fixed)
    cost, full = outlook.prices.costs(sample, outlook.ladder.depths[stage])
    if np.mean(cost - full) > WORTHWHILE_SHARE:
        return None

    def expected(rows: Array) -> Array:
        return np.sum([belief.gp.mean(rows) for belief in outlook.beliefs], axis=0)

    median, feasible, apart = np.median(expected(sample)), log_feasible(context.beliefs), log_apart(context)

    def shortfall(rows: Array) -> Array:
        """0 for every setting that will do, so the first of the search's random candidates wins the tie."""
        return np.minimum(median - expected(rows), 0) + np.minimum(feasible(rows) - math.log(0.5), 0) + apart(rows)

    return space.maximize(shortfall, context.rng, outlook.seeds(), context.admit, context.fixed)
