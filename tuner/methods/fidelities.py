"""What the multi-fidelity methods share: costs, going back to a setting, and ending on a full result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from tuner.methods.bayesian import UCB
from tuner.methods.modelled import objective
from tuner.policy import Context, Suggestion
from tuner.policy.feasibility import log_feasible
from tuner.policy.refine import peak
from tuner.space import Array, Params, Problem
from tuner.space.dimensions import is_number
from tuner.space.problem import Levels

CLOSING = 2.0  # with fewer full trainings than this left in the budget, the favourite is trained in full


@dataclass(frozen=True, kw_only=True)
class MultiFidelity(UCB):
    cost: Callable[[Levels], float] | None = None  # of a training at given levels; by default learned from results

    def check(self, problem: Problem) -> None:
        super().check(problem)
        self.require("surrogate", self.surrogate is None, "None, since the fidelity rule needs the GP's kernel")
        self.require("cost", self.cost is None or callable(self.cost), "a function of a dict of levels")
        if problem.task_of[next(iter(problem.objectives))] != problem.main:
            self.refuse("its objective must come from training")

    def choose(self, context: Context) -> Params | None:
        return peak(context, self.score(context), partial(_admit, context))

    def costs(self, context: Context, row: Array, options: list[Levels], depths: Array) -> Array:
        """Of training a setting at each of `options`, whose depths are given."""
        if self.cost is None:
            rows = np.repeat(row[None], len(depths), 0)
            return np.exp(context.beliefs.cost(context.problem.main).log_cost(rows, depths))
        found = [self.cost(dict(levels)) for levels in options]
        for levels, cost in zip(options, found):
            if not (is_number(cost) and cost > 0):
                raise ValueError(f"cost({levels}) must be a positive number, not {cost!r}")
        return np.array(found, float)

    def promote(self, context: Context, last_resort: bool) -> Suggestion | None:
        """Only full results can be the best, so a run doesn't end with its favourite left at a low fidelity."""
        history, problem = context.history, context.problem
        paused = [i for i in sorted(history.paused) if context.matches(history.settings[i].params)]
        if not (paused and (last_resort or _is_closing(context))) or not context.beliefs.of(*problem.objectives):
            return None
        gp, rows = objective(context.beliefs).gp, history.rows.array
        expected = gp.mean(rows[paused]) + 1e3 * (log_feasible(context.beliefs)(rows[paused]) < np.log(0.5))
        finishing = [e.setting for e in history.running.values() if e.target == problem.top]
        rivals = [index for index in [*history.leaders().tolist(), *finishing] if history.settings[index].modelled]
        exhausted = last_resort and not context.may_wait
        if rivals and not exhausted and expected.min() >= gp.mean(rows[rivals]).min():
            return None
        return Suggestion(history.settings[paused[int(expected.argmin())]].params, problem.main, dict(problem.top))


def untried(context: Context, params: Params, depths: Array) -> Array:
    """Which depths would be news: those that are not at or below a fidelity that this setting has had."""
    setting, fresh = context.history.find(params), np.ones(len(depths), bool)
    for evaluation in setting.trainings if setting else ():
        fresh &= (depths < context.problem.depths(evaluation.levels or evaluation.target) - 1e-9).any(1)
    return fresh


def _admit(context: Context, params: Params) -> bool:
    setting, trains = context.history.find(params), context.task in (None, context.problem.main)
    return context.admit(params) or (trains and setting is not None and setting.index in context.history.paused)


def _is_closing(context: Context) -> bool:
    history, problem = context.history, context.problem
    left = [context.time_left, None if context.budget is None else context.budget - history.spent]
    known = [amount for amount in left if amount is not None and amount > 0]
    if not known or not len(history.costs[problem.main]):
        return False
    rows = history.rows.array[list(history.paused)[-8:]]
    full = np.exp(context.beliefs.cost(problem.main).log_cost(rows, np.zeros(len(problem.axes)))).mean()
    costs = history.costs[problem.main].array
    if (depth := costs[:, 2:].sum(1)).min() > 0:  # no full training is costed yet, so assume the worst: no overhead
        full = max(full, (costs[:, 1] * np.exp(depth))[depth.argmin()])
    return bool(min(known) < CLOSING * full)
