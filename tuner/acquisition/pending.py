"""Jobs that are under way: believing their expected results, and keeping new trials away from them."""

from __future__ import annotations

import numpy as np

from tuner.acquisition.context import Context
from tuner.acquisition.feasibility import recent_failures
from tuner.space import Array, Score
from tuner.surrogates.interface import Posterior

FEASIBILITY_SPACING = 0.2  # between jobs that look for a first feasible trial, as a share of a parameter's range


def pending_trials(context: Context) -> Array:
    """Those that are running or being screened."""
    history = context.history
    trials = {job.setting for job in history.running.values()} | history.waiting.keys()
    return np.array(sorted(index for index in trials if history.settings[index].modelled), int)


def pending(context: Context, task: str | None = None) -> tuple[Array, Array]:
    """The trials that a training result is expected of, and its log fidelity gaps. A judged job is left out.

    With `task`, those on which that task is running.
    """
    history, problem, rungs = context.history, context.problem, context.rungs
    jobs = (job for _, job in sorted(history.running.items()) if job.task == (task or problem.main))
    coming = [
        (job.setting, rungs.next_result(job.target, job.step) if job.target else problem.top)
        for job in jobs
        if job is not context.judged
    ]
    coming += [] if task else [(index, rungs.levels[0]) for index in sorted(history.waiting)]
    coming = [each for each in coming if history.settings[each[0]].modelled][-context.config.max_pending :]
    log_gaps = np.array([problem.log_gaps(levels) for _, levels in coming]).reshape(len(coming), len(problem.axes))
    return np.array([index for index, _ in coming], int), log_gaps


def kriging_believer[P: Posterior](posterior: P, context: Context, task: str | None = None) -> P:
    """The posterior as if every pending job had returned its expected result (Ginsbourger et al., 2010)."""
    trials, log_gaps = pending(context, task)
    return posterior.with_pending(context.history.rows.array[trials], log_gaps[:, : posterior.axes])  # type: ignore[return-value]


def log_spacing(context: Context) -> Score:
    """A steep penalty close to pending and just failed trials. A model that is sure would send every job to one."""
    config, domain = context.config, context.problem.domain
    trials = np.concatenate([pending_trials(context)[-config.max_pending :], recent_failures(context.models)])
    if not len(trials):
        return lambda rows: np.zeros(len(rows))
    taken = context.history.rows.array[trials]
    return lambda rows: 1e6 * np.minimum(domain.squared_distances(rows, taken).min(1) / config.spacing**2 - 1, 0)


def first_feasible(context: Context, feasible: Score) -> Score:
    """While nothing feasible is known, the chance of feasibility is all that counts. Running jobs keep others away."""
    taken = context.history.rows.array[pending_trials(context)[-context.config.max_pending :]]

    def score(rows: Array) -> Array:
        nearest = np.sqrt(context.problem.domain.squared_distances(rows, taken).min(1))
        return feasible(rows) + 4 * np.log(np.minimum(nearest / FEASIBILITY_SPACING, 1.0) + 1e-9)

    return score if len(taken) else feasible
