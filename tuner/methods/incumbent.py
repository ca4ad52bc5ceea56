"""What a new setting has to beat."""

from __future__ import annotations

import math

import numpy as np
from scipy.spatial.distance import cdist

from tuner.methods.modelled import objective, pending
from tuner.policy import Context
from tuner.policy.beliefs import Beliefs
from tuner.policy.feasibility import log_feasible
from tuner.policy.improvement import Front
from tuner.space import Array, Score

ELBOW_ROOM = 0.2  # between jobs that look for a first feasible setting, as a share of a parameter's range


def rivals(context: Context, with_pending: bool = True) -> Array:
    """Rows of the settings that are feasible by measurement, or are under way and likely to be."""
    history = context.history
    rows, modelled = history.rows.array, objective(context.beliefs).settings
    measured = np.unique(modelled[~np.isnan(history.scores.array[modelled, 0])])
    unsure = modelled[np.isin(modelled, [*history.paused, *history.unmeasured])]
    unsure = np.union1d(unsure, context.pending() if with_pending else unsure)
    if len(unsure):
        unsure = unsure[log_feasible(context.beliefs)(rows[unsure]) > math.log(0.5)]
    return rows[[index for index in [*measured, *unsure] if context.matches(history.settings[index].params)]]


def front(beliefs: Beliefs, rows: Array) -> Front:
    """The expected scores of `rows`. Without any, a middling result is there to be beaten."""
    gps = [objective(beliefs, k).gp for k in range(len(beliefs.problem.objectives))]
    middling = np.array([np.median(gp.y) for gp in gps])
    if not len(rows):
        return Front(np.zeros((0, len(gps))), middling)
    scores = np.stack([gp.mean(rows) for gp in gps], axis=1)
    return Front(scores, np.maximum(scores.max(0), middling) + 0.1)


def first_feasible(context: Context, feasible: Score) -> Score:
    """While nothing feasible is known, the chance of feasibility is all that counts. Running jobs keep others away."""
    rows, _ = pending(context)
    if not len(rows):
        return feasible
    features = context.problem.domain.features

    def score(new: Array) -> Array:
        nearest = cdist(features(new), features(rows)).min(1)
        return feasible(new) + 4 * np.log(np.minimum(nearest / ELBOW_ROOM, 1.0) + 1e-9)

    return score
