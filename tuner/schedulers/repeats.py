"""Spending the end of the budget on training the leaders again, so that luck doesn't choose the winner."""

from __future__ import annotations

import math

import numpy as np

from tuner.acquisition import Context
from tuner.acquisition.cost import Budget
from tuner.acquisition.improvement import log_ei
from tuner.history import Setting
from tuner.history.noise import Noise


def due(context: Context) -> Setting | None:
    """The complete trial to train again now, if any. One repeat shows whether there is noise at all."""
    history, problem, config, budget = context.history, context.problem, context.config, Budget(context)
    if not (context.repeats_leaders and len(problem.objectives) == 1 and _is_time(context, budget)):
        return None
    (metric,), means = problem.objectives, history.scores.array[:, 0]
    ranked = [history.settings[i] for i in np.argsort(means)[: config.contenders] if not np.isnan(means[i])]
    if len(ranked) < 2 or problem.task_of[metric] != problem.main:
        return None
    running = np.array([sum(not job.done for job in trial.trainings) for trial in ranked])
    counts = np.array([len(history.complete(trial)) for trial in ranked]) + running
    if (noise := Noise.of(history, metric)) is None:
        wanted = [] if running.any() else [0]
    elif noise.sd > 0:
        value = _knowledge_gradient(means[[trial.index for trial in ranked]] / noise.sd, counts)
        wanted = [0] * bool(counts[0] < config.leader_trainings)
        wanted += [k for k in np.argsort(-value, kind="stable") if value[k] > math.log(config.worth_repeating)]
    else:
        wanted = []
    return next((ranked[k] for k in wanted if _may_repeat(context, budget, ranked[k])), None)


def _is_time(context: Context, budget: Budget) -> bool:
    """A repeat is not a trial, so where trials are counted, repeats come after the last has ended."""
    history, share = context.history, context.config.repeat_share
    if context.may_start:
        return budget.is_ending(share)
    running = [history.settings[job.setting] for job in history.running.values()]
    done = sum(len(history.complete(trial)) - 1 for trial in history.repeated.values())
    return all(map(history.complete, running)) and done + len(running) + 1 <= share * (context.trials or 0)


def _knowledge_gradient(means: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The log of what one more score of each trial is worth. `means` rise, and are in deviations of the noise."""
    gaps = np.maximum(means - means[0], means[1] - means[0])
    return log_ei(gaps, 1 / np.sqrt(counts * (counts + 1)), 0.0)


def _may_repeat(context: Context, budget: Budget, trial: Setting) -> bool:
    if not (trial.modelled and context.matches(trial.params)) or any(job.error for job in trial.trainings):
        return False
    row = context.history.rows.array[[trial.index]]
    return math.exp(budget.log_costs(row, context.rungs.log_gaps[-1])[1][0]) <= budget.left
