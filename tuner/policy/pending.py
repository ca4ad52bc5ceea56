"""Keeping new suggestions away from jobs that are under way, or have just failed."""

from __future__ import annotations

import numpy as np

from tuner.models.kernels import squared_distances
from tuner.policy.context import Context
from tuner.policy.feasibility import recent_failures
from tuner.space import Score, Space

MAX_PENDING = 96  # the latest jobs that push a suggestion away; more would only slow it down
RADIUS = 0.06  # as a share of a parameter's range


def log_apart(context: Context) -> Score:
    """A steep penalty close to those settings. A model that is sure of its optimum would send every job there."""
    space = context.problem.domain
    pending = np.concatenate([context.pending()[-MAX_PENDING:], recent_failures(context.history)])
    if not len(pending) or not isinstance(space, Space):
        return lambda rows: np.zeros(len(rows))
    taken = space.features(context.history.rows.array[pending])
    return lambda rows: 1e6 * np.minimum(squared_distances(space.features(rows), taken).min(1) / RADIUS**2 - 1, 0)
