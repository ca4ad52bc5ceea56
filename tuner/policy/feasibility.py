"""The chance that a setting meets its limits and trains without failing."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from scipy.special import log_ndtr

from tuner.policy.beliefs import Belief, Beliefs
from tuner.space import Array, Score


def log_within(belief: Belief, rows: Array, sign: int = 1) -> Array:
    """The log of the chance that the warped function is below its limit at full fidelity; above, if `sign` is -1."""
    mean, sd = belief.gp.predict(rows)
    return log_ndtr(sign * (belief.limit - mean) / sd)


def limits(beliefs: Beliefs, metrics: Iterable[str] | None = None, failure: bool = True) -> list[tuple[Belief, int]]:
    """The models that have a limit, each with its sign for `log_within`; that of failure comes last."""
    problem = beliefs.problem
    # A metric that is also an objective is modelled in the objective's direction.
    parts = [
        (belief, problem.constraints[name].sign * problem.objectives.get(name, problem.constraints[name].sign))
        for name in (problem.constraints if metrics is None else metrics)
        if (belief := beliefs.of(name))
    ]
    if failure and (fails := beliefs.failure()):
        parts.append((fails, 1))
    return parts


def log_feasible(beliefs: Beliefs, metrics: Iterable[str] | None = None, failure: bool = True) -> Score:
    """The log of the chance of meeting the limits on `metrics`, or all limits, and of not failing."""
    parts = limits(beliefs, metrics, failure)
    return lambda rows: sum((log_within(belief, rows, sign) for belief, sign in parts), np.zeros(len(rows)))
