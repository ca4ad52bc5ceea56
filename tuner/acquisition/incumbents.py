"""What a new result has to beat, and what the models would recommend."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from tuner.acquisition.context import Context
from tuner.acquisition.feasibility import log_feasible
from tuner.acquisition.improvement import Front
from tuner.acquisition.pending import pending, pending_trials
from tuner.history.pareto import nondominated
from tuner.space import Array, Params
from tuner.surrogates.models import Models

RECOMMEND_ROUNDS = 16  # of refinement: the best point often lies on a limit, and is reached by creeping along it


class Incumbents:
    """The trials that the models know, by their expected scores at full fidelity. Masks run over `trials`."""

    def __init__(self, context: Context, models: Models | None = None, with_pending: bool = True) -> None:
        self.context, self.history, problem = context, context.history, context.problem
        models, self._with_pending = models or context.models, with_pending
        self.objectives = [model for name in problem.objectives if (model := models.of(name))]
        self.rows = self.history.rows.array
        measured = [name for name in problem.constraints if problem.task_of[name] != problem.main]
        self.trained_limits = [name for name in problem.constraints if name not in measured]
        self.log_passes_screen = log_feasible(models, measured, failure=False)
        # A trial that is under way has shown that it doesn't fail, whatever its neighbours did.
        self.log_meets_trained_limits = log_feasible(models, self.trained_limits, failure=False)

    @property
    def is_modelled(self) -> bool:
        return len(self.objectives) == len(self.context.problem.objectives)

    @property
    def trusts_cheap_results(self) -> bool:
        return all(model.posterior.hyperparameters.trust == 1 for model in self.objectives)

    @cached_property
    def trials(self) -> Array:
        return np.unique(np.concatenate([model.trials for model in self.objectives] + [pending_trials(self.context)]))

    @cached_property
    def paused(self) -> list[int]:
        return [
            index for index in self.trials.tolist() if index in self.history.paused and self.context.may_promote(index)
        ]

    @cached_property
    def expected(self) -> Array:
        """Trials x objectives."""
        return np.stack([model.posterior.mean(self.rows[self.trials]) for model in self.objectives], axis=1)

    @cached_property
    def is_complete(self) -> Array:
        """Fully trained, and feasible by measurement."""
        return ~np.isnan(self.history.scores.array[self.trials, 0])

    @cached_property
    def is_candidate(self) -> Array:
        """Complete, or able to go further and likely to be feasible if it does."""
        history, main = self.history, self.context.problem.main
        under_way = {job.setting for job in history.running.values() if job.task == main} | history.waiting.keys()
        mask = np.isin(self.trials, [*self.paused, *history.unmeasured, *(under_way if self._with_pending else ())])
        if mask.any():
            rows = self.rows[self.trials[mask]]
            mask[mask] = self.log_meets_trained_limits(rows) + self.log_passes_screen(rows) > math.log(0.5)
        return mask | self.is_complete

    @cached_property
    def is_relevant(self) -> Array | bool:
        """With some parameters fixed, only trials that share them are there to be beaten."""
        context = self.context
        return not context.fixed or np.array([context.matches(self.history.settings[i].params) for i in self.trials])

    def front(self, mask: Array, further: Array | None = None) -> Front:
        """Of these trials, and of `further` rows."""
        scores, config = self.expected[mask & self.is_relevant], self.context.config
        if further is not None:
            scores = np.vstack([scores, np.stack([model.posterior.mean(further) for model in self.objectives], axis=1)])
        middle = np.median(self.expected, 0) if self.context.fixed or len(self.objectives) > 1 else self.expected.max(0)
        if len(self.objectives) == 1:
            return Front(scores, middle)
        front, margin = scores[nondominated(scores)] if len(scores) else self.expected, config.reference_margin
        return Front(
            scores, np.maximum(front.max(0) + margin * np.ptp(front, axis=0), middle) + margin, config.max_boxes
        )

    @cached_property
    def of_candidates(self) -> Front:
        return self.front(self.is_candidate)

    @cached_property
    def of_complete(self) -> Front:
        """Of those that are complete, or are about to be."""
        trials, log_gaps = pending(self.context, self.context.problem.main)
        return self.front(self.is_complete | (np.isin(self.trials, trials[~log_gaps.any(1)]) & self.is_candidate))

    def seeds(self) -> Array:
        """Rows of the most promising trials, best first."""
        order = np.lexsort((self.expected.sum(1), ~(self.is_candidate & self.is_relevant)))
        if len(self.objectives) > 1:
            front = np.flatnonzero(self.is_candidate)[nondominated(self.expected[self.is_candidate])]
            order = np.concatenate([self.context.rng.permutation(front), order])
        return self.rows[self.trials[order[: self.context.config.seeds * len(self.objectives)]]]


def recommend(
    context: Context, probability: float, rounds: int = RECOMMEND_ROUNDS, caution: float = 0.0
) -> Params | None:
    """The best expected first objective, tried or not, among those this likely to be feasible; else the likeliest.

    `caution` is the number of deviations that are added to each expected score.
    """
    model = context.models.of(next(iter(context.problem.objectives)))
    if model is None:
        return None
    feasible, history, posterior = log_feasible(context.models), context.history, model.posterior
    floor = posterior.data.y.min() - context.config.most_promise if caution else -np.inf

    def score(rows: Array) -> Array:
        shortfall = feasible(rows) - math.log(probability)
        mean, sd = posterior.predict(rows) if caution else (posterior.mean(rows), 0.0)
        return np.where(shortfall >= 0, -np.maximum(mean, floor) - caution * sd, shortfall - 1e3)

    def admit(params: Params) -> bool:
        trial = history.find(params)
        return trial is None or not (history.is_rejected(trial) or history.has_failed(trial))

    domain, found = context.problem.domain, context.maximize(score, admit, rounds=rounds)
    tried = [history.settings[index].params for index in history.pareto_set().tolist()]
    choices = [params for params in [found, *tried] if params and context.matches(params)]
    return choices[int(score(np.array([domain.encode(params) for params in choices])).argmax())] if choices else None
