"""The cost-aware acquisition: what each possible job is worth for its cost.

With m and s the posterior mean and deviation at full fidelity, and v the deviation of the move in m that a result at
some rung would cause, a job has two values:

    look-ahead value       EI(m, v) over the best candidate: the knowledge gradient of that one trial
    expected improvement   EI(m, s) over the best complete trial, if the job completes it

(Frazier, Powell and Dayanik, 2009; per unit of cost, Wu, Toscano-Palmerin, Frazier and Wilson, 2019). Arrays of
m, s and v are objectives x rows. A rate is a value over its cost penalty. All values and rates are logarithms.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tuner.acquisition.context import Context
from tuner.acquisition.cost import Budget
from tuner.acquisition.feasibility import log_feasible
from tuner.acquisition.improvement import Front
from tuner.acquisition.incumbents import Incumbents
from tuner.acquisition.interface import Acquisition
from tuner.acquisition.pending import kriging_believer, log_spacing
from tuner.acquisition.related import log_prior
from tuner.history.state import OpportunityCost
from tuner.space import Array, Params, Score
from tuner.space.problem import Levels
from tuner.surrogates.interface import Posterior


class Unfinished(NamedTuple):
    trial: int
    levels: Levels
    can_continue: bool  # from its last step


class Promotion(NamedTuple):
    """Taking a trial to a rung."""

    of: Unfinished
    rung: int
    rate: float
    improvement: float  # expected of finishing the trial
    cost_to_finish: float  # not a logarithm


class NewTrial(NamedTuple):
    params: Params | None
    rate: float  # at its best rung


class LookAhead:
    def __init__(self, incumbents: Incumbents, believes_pending: bool = True) -> None:
        self.incumbents, self.context, self._believes = incumbents, incumbents.context, believes_pending
        self.rungs, self.config, self.budget = self.context.rungs, self.context.config, Budget(self.context)
        self.uses_cheap_rungs = self.rungs.top > 0

    @cached_property
    def _posteriors(self) -> list[Posterior]:
        posteriors = [model.posterior for model in self.incumbents.objectives]
        return [kriging_believer(each, self.context) for each in posteriors] if self._believes else posteriors

    def _moments(self, rows: Array, log_gaps: Array) -> tuple[Array, Array, Array]:
        parts = []
        for posterior in self._posteriors:
            if posterior.axes:
                parts.append(posterior.look_ahead(rows, log_gaps))
            else:
                mean, sd = posterior.predict(rows)
                parts.append((mean, sd, sd))
        mean, sd, move = np.array(parts).swapaxes(0, 1)
        return mean, sd, move

    def _improvement(self, front: Front, mean: Array, sd: Array) -> Array:
        """Allowing for a surprise pays only where looking is cheap."""
        plain, chance = front.log_improvement(mean, sd), self.config.surprise_chance
        if not (self.uses_cheap_rungs and chance):
            return plain
        return np.logaddexp(plain, math.log(chance) + front.log_improvement(mean, self.config.surprise_size * sd))

    @cached_property
    def _log_trains_well(self) -> Score:
        return log_feasible(self.context.models, self.incumbents.trained_limits)

    @cached_property
    def _seeks_feasibility(self) -> bool:
        """Cheap results leave a limit in doubt everywhere, so improvement would decide, though nothing is feasible."""
        return self.uses_cheap_rungs and bool(self.incumbents.trained_limits) and not self.incumbents.is_candidate.any()

    def _unless_too_dear(self, rates: Array, rungs: Array, log_share: Array) -> Array:
        return np.where(
            self.rungs.needs_restart[rungs] & (log_share > math.log(self.config.cheap_share)), -np.inf, rates
        )

    def rate_of_new(self, rows: Array, rung: int | Array) -> Array:
        """Of screening each row and, if it passes, training it to its rung."""
        log_gaps, budget = self.rungs.log_gaps[rung], self.budget
        mean, _, move = self._moments(rows, log_gaps)
        cost, full = budget.log_costs(rows, log_gaps)
        rate = self._log_trains_well(rows)
        if not self._seeks_feasibility:
            rate = self._improvement(self.incumbents.of_candidates, mean, move) + rate
        if isinstance(rung, np.ndarray):
            rate = self._unless_too_dear(rate, rung, cost - full)
        if self.context.problem.side_tasks:
            cost = budget.with_screening(cost, self.incumbents.log_passes_screen(rows))
        if budget.left < math.inf:  # it must be possible to finish in time
            rate -= np.logaddexp(0, self.config.overrun_power * (full - math.log(budget.left)))
        rate -= self.config.edge_penalty * self.context.problem.domain.extremeness(rows)
        return rate - budget.penalty(cost, full)

    def enter(self, params: Params) -> float:
        """A new trial's rate at its best rung. Both go into the state."""
        rungs, state = np.arange(self.rungs.top + 1), self.context.state
        rates = self.rate_of_new(np.array([self.context.problem.domain.encode(params)] * len(rungs)), rungs)
        state.entry_rung = int(rates.argmax())
        state.opportunity_cost = OpportunityCost(len(self.context.history.settings), float(rates.max()))
        return float(rates.max())

    def promotions(self, trials: list[Unfinished]) -> list[Promotion]:
        """For each trial, the rung that it is best to take it to."""
        rungs, axis, history = self.rungs, self.context.problem.resumable, self.context.history
        pairs = [(each, rung) for each in trials for rung in rungs.above(each.levels)]
        rows, targets = history.rows.array[[each.trial for each, _ in pairs]], np.array([rung for _, rung in pairs])
        starts = [e.levels[axis] if axis and e.can_continue and rungs.continues(e.levels, k) else 0 for e, k in pairs]
        work = np.array([history.work(rungs.levels[rung], start) for rung, start in zip(targets, starts)])
        cost, full = self.budget.log_costs(rows, work)
        penalty, feasible = self.budget.penalty(cost, full), self.incumbents.log_meets_trained_limits(rows)
        mean, sd, move = self._moments(rows, rungs.log_gaps[targets])
        value = self._improvement(self.incumbents.of_candidates, mean, move) + feasible
        rates = self._unless_too_dear(value - penalty + math.log(self.config.head_start), targets, cost - full)
        improvement = self._improvement(self.incumbents.of_complete, mean, sd) + feasible
        found, end = [], 0
        for each in trials:
            begin, end = end, end + len(rungs.above(each.levels))
            best, top = begin + int(rates[begin:end].argmax()), end - 1
            rate = max(rates[best], improvement[top] - penalty[top] + math.log(self.config.finish_bonus))
            found.append(Promotion(each, pairs[best][1], float(rate), float(improvement[top]), math.exp(cost[top])))
        return found

    def contenders(self, count: int) -> list[Unfinished]:
        """The paused trials that are most likely to improve on the complete ones."""
        context, history, incumbents = self.context, self.context.history, self.incumbents
        paused = [index for index in incumbents.paused if context.matches(history.settings[index].params)]
        if len(paused) > count:
            rows = history.rows.array[paused]
            mean, sd = np.array([posterior.predict(rows) for posterior in self._posteriors]).swapaxes(0, 1)
            gain = self._improvement(incumbents.of_complete, mean, sd) + incumbents.log_meets_trained_limits(rows)
            paused = [paused[place] for place in np.argsort(-gain, kind="stable")[:count]]
        return [Unfinished(index, history.paused[index].levels, context.pause) for index in paused]


def entry_rung(context: Context) -> int:
    return min(context.state.entry_rung, context.rungs.top)


def best_new(look_ahead: LookAhead) -> NewTrial:
    """The new trial of highest rate, which every other job has to beat."""
    context = look_ahead.context
    if context.best_new is None:
        spacing, rung = log_spacing(context), entry_rung(context)
        seeds, effort = look_ahead.incumbents.seeds(), context.config.cheap_search if rung < context.rungs.top else 1.0
        prior = log_prior(context)
        params = context.maximize(
            lambda rows: look_ahead.rate_of_new(rows, rung) + spacing(rows) + prior(rows),
            seeds=seeds,
            rounds=0,
            effort=effort,
        )
        context.best_new = NewTrial(
            params, look_ahead.enter(params) if params and look_ahead.uses_cheap_rungs else -math.inf
        )
    return context.best_new


@dataclass(frozen=True)
class CostAware(Acquisition):
    """The best look-ahead value for its cost. With no fidelities or costs, that is expected improvement.

    Value is discounted towards the ends of ranges: on plateaus and cliffs a model alone sticks to the corners.
    """

    chooses_rung = uses_prior = True

    def propose(self, context: Context) -> Params | None:
        return best_new(LookAhead(Incumbents(context))).params
