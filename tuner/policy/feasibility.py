"""The chance that a setting meets its limits and trains without failing."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from scipy.special import log_ndtr

from tuner.policy.beliefs import Belief, Beliefs
from tuner.policy.history import History
from tuner.space import Array, Score

SAFE_SHARE, SAFE_MARGIN = 0.25, 3.0  # a wary search wants a failure rate this many deviations below this share
BARRIER = 100.0  # for each one that is missing: more than any gap in log improvement between serious candidates
LONGEST_WAIT = 10  # successes between gambles
STREAK = 3  # the latest jobs, most of which must have failed to make a streak
UNEXPLAINED = 0.8  # of the variance of failure, at most, if it is to count as a property of settings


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
    """The log of the chance of meeting the limits on `metrics`, or all limits, and of not failing.

    Soon after a failure, settings that might fail score far below that chance.
    """
    parts = limits(beliefs, metrics, failure)
    fails = beliefs.failure() if failure else None
    feared = parts.pop()[0] if fails and _is_wary(beliefs.history, fails) else None

    def score(rows: Array) -> Array:
        total = sum((log_within(belief, rows, sign) for belief, sign in parts), np.zeros(len(rows)))
        if feared is None:
            return total
        mean, sd = feared.gp.predict(rows)
        success, failed = feared.warp(np.array([0.0, 1.0]))
        margin = (success + SAFE_SHARE * (failed - success) - mean) / sd
        return total + log_ndtr((feared.limit - mean) / sd) - BARRIER * np.maximum(SAFE_MARGIN - margin, 0)

    return score


def recent_failures(history: History) -> Array:
    """The settings whose failure the search is still waiting out."""
    recent = history.outcomes.array[len(history.outcomes) - min(history.failures, LONGEST_WAIT) :]
    return recent[recent[:, 1] > 0, 0].astype(int)


def _is_wary(history: History, fails: Belief) -> bool:
    """Each failure must be followed by more successes than the last before the search may gamble again.

    A failure tells the objective's model nothing, so the improvement expected there never fades, and would soon
    outweigh any finite doubt. Failures that their neighbours don't predict, such as lost machines, are no warning
    unless they come in a streak.
    """
    if not len(recent_failures(history)):
        return False
    if history.outcomes.array[-STREAK:, 1].sum() > STREAK / 2:
        return True
    left_out_errors = fails.gp.weights / (fails.gp.whitener**2).sum(0)
    return bool(np.mean(left_out_errors**2) < UNEXPLAINED * fails.gp.y.var())
