"""Spending the end of the budget on training the leaders again, so that luck doesn't choose the winner."""

from __future__ import annotations

import math

import numpy as np

from tuner.acquisition import Context
from tuner.acquisition.cost import Budget
from tuner.acquisition.improvement import log_ei
from tuner.config import Config
from tuner.history import History, Setting
from tuner.history.noise import Noise


def due(context: Context) -> Setting | None:
    """The complete trial to train again now, if any. One repeat shows whether there is noise at all."""
    history, problem, config, budget = context.history, context.problem, context.config, Budget(context)
    if not (context.repeats_leaders and len(problem.objectives) == 1 and _is_time(context, budget)):
        return None
    (metric,), means = problem.objectives, history.scores.array[:, 0]
    ranked = [
        history.settings[i] for i in np.argsort(means, kind="stable")[: config.contenders] if not np.isnan(means[i])
    ]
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
    allowed = (ranked[k] for k in wanted if _may_repeat(context, budget, ranked[k]))
    return next((trial for trial in allowed if _leaves_a_checkpoint(context, trial, ranked)), None)


def finalists(history: History, earlier: list[int], config: Config) -> list[int]:
    """After a result: the best few complete trials that still have a checkpoint."""
    means, latest = history.scores.array[:, 0], [job.setting for job in history.finished[-1:] if job.error is None]
    complete = {index for index in [*earlier, *latest] if not np.isnan(means[index])}
    return sorted(complete, key=lambda index: (means[index], index))[: 1 + config.runners_up]


def _leaves_a_checkpoint(context: Context, trial: Setting, ranked: list[Setting]) -> bool:
    """Whether the best trial will have one, however this repeat and the running ones turn out."""
    kept = {*context.state.finalists, ranked[0].index}
    if trial.index not in kept:
        return True
    for other in ranked:
        if other.index not in kept:
            return False
        if other is not trial and all(job.done for job in other.trainings):
            return True
    return False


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
    is_sound = all(job.done and job.error is None for job in trial.trainings)  # two at once would share a seed
    if not (is_sound and trial.modelled and context.matches(trial.params)):
        return False
    return bool(budget.full_costs(context.history.rows.array[[trial.index]])[0] <= budget.left)
