"""The default scheduler: new trials, paused ones and running ones all compete on value for their cost."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tuner.acquisition import Context, Suggestion
from tuner.acquisition.cost import Budget
from tuner.acquisition.incumbents import Incumbents
from tuner.acquisition.look_ahead import LookAhead, Promotion, Unfinished, best_new, entry_rung
from tuner.config import Config
from tuner.history import Evaluation, History, State
from tuner.schedulers import audit, repeats
from tuner.schedulers.interface import Scheduler
from tuner.space import Params, Problem
from tuner.space.problem import Levels
from tuner.space.rungs import Rungs


@dataclass(frozen=True)
class EarlyStopping(Scheduler):
    """Starts trials at a cheap rung, and takes one further only while that is worth more than the best new trial.

    It values jobs by the method's surrogate, whichever acquisition proposes the new trials.
    """

    def rungs(self, problem: Problem, first_step: int) -> Rungs:
        return Rungs(problem, first_step)

    def consider(self, context: Context, params: Params) -> None:
        if context.rungs.top and (look_ahead := LookAhead(Incumbents(context))).incumbents.is_modelled:
            look_ahead.enter(params)

    def has_time_for(self, context: Context, params: Params) -> bool:
        """Not if even a generous guess says that it could never be finished, and so never be the best."""
        if context.time_left is None or not (context.rungs.top and len(context.history.pareto_set())):
            return True
        row = np.array([context.problem.domain.encode(params)])
        return bool(Budget(context).full_costs(row)[0] < context.config.closing_margin * context.time_left)

    def fidelity(self, context: Context, params: Params) -> Levels:
        """The first trial from related runs is likely to be good, so it starts where it will need no restart."""
        is_first = context.models.knowledge and not context.history.trained
        return context.rungs.target(context.rungs.top if is_first else entry_rung(context))

    def promote(self, context: Context, last_resort: bool) -> Suggestion | None:
        history = context.history
        if not (history.paused and (last_resort or context.informed)):
            return None
        look_ahead = LookAhead(Incumbents(context))
        if look_ahead.incumbents.is_modelled:
            if not last_resort and (index := audit.due(look_ahead)) is not None:
                context.state.audits = [*context.state.audits, index]
                return context.job(history.settings[index].params)
            trials = look_ahead.contenders(context.config.contenders)
            if best := trials and _worth_promoting(look_ahead, look_ahead.promotions(trials), last_resort):
                params = history.settings[best.of.trial].params
                return Suggestion(params, context.problem.main, context.rungs.target(best.rung))
        if last_resort and not context.may_wait:  # the space is used up, but not yet at full fidelity
            paused = (history.settings[index].params for index in sorted(history.paused))
            return next((context.job(params) for params in paused if context.matches(params)), None)
        return None

    def repeat(self, context: Context) -> Suggestion | None:
        return context.job(trial.params) if (trial := repeats.due(context)) else None

    def finalists(self, history: History, state: State, config: Config) -> list[int]:
        return repeats.finalists(history, state.finalists, config)

    def keep_going(self, context: Context, job: Evaluation) -> bool:
        if job.step < context.models.first_step or job.setting in context.state.audits:
            return True
        look_ahead, closing = LookAhead(Incumbents(context), believes_pending=False), not context.may_start
        if not (look_ahead.incumbents.is_modelled and context.history.settings[job.setting].modelled):
            return True  # its reports don't carry every objective, or it lies outside the domain
        if not (closing or context.informed):  # there is nothing to compare with
            return not context.pause and not context.history.finished
        judged = Unfinished(job.setting, {**job.target, str(context.problem.resumable): job.step}, can_continue=True)
        promotions = look_ahead.promotions([judged])
        if closing or look_ahead.budget.is_last_chance(promotions[0].cost_to_finish):  # going on may rule others out
            promotions = look_ahead.promotions([judged, *look_ahead.contenders(context.config.contenders // 2)])
        best = _worth_promoting(look_ahead, promotions, closing)
        return best is not None and best.of is judged


def _worth_promoting(look_ahead: LookAhead, promotions: list[Promotion], last_resort: bool) -> Promotion | None:
    """The best of these, if it is worth more than a new trial or the budget is ending."""
    budget, top, has_none = look_ahead.budget, look_ahead.rungs.top, not look_ahead.incumbents.is_complete.any()
    in_time = [each for each in promotions if each.cost_to_finish <= budget.left]
    if not in_time:
        return min(promotions, key=lambda each: each.cost_to_finish)._replace(rung=top) if has_none else None
    likeliest, best = max(in_time, key=lambda each: each.improvement), max(in_time, key=lambda each: each.rate)
    enough = math.log(look_ahead.config.worth_finishing)
    if likeliest.improvement > enough or has_none:
        if budget.is_last_chance(likeliest.cost_to_finish):
            return likeliest._replace(rung=top)
        if last_resort:
            return best if best.improvement > enough else likeliest
    if last_resort:
        return None
    if ahead := [each for each in in_time if _is_ahead(look_ahead, each.of)]:
        return max(ahead, key=lambda each: each.rate)
    return best if best.rate >= _opportunity_cost(look_ahead) else None


def _is_ahead(look_ahead: LookAhead, trial: Unfinished) -> bool:
    """Whether it can go on unbroken, is likely to be feasible, and is among the very best at its rung."""
    context, incumbents, rungs = look_ahead.context, look_ahead.incumbents, look_ahead.rungs
    if len(incumbents.objectives) > 1 or not (trial.can_continue and rungs.continues(trial.levels, rungs.top)):
        return False
    (model,), log_gaps = incumbents.objectives, context.problem.log_gaps(trial.levels)
    data, is_own = model.posterior.data, model.trials == trial.trial
    here = np.isclose(data.log_gaps, log_gaps[: model.posterior.axes]).all(1)
    if not ((here & is_own).any() and incumbents.trusts_cheap_results):
        return False
    place = (np.sum(data.y[here] <= data.y[here & is_own].min()) - 0.5) / here.sum()
    is_candidate = incumbents.is_candidate[incumbents.trials == trial.trial].all()
    return bool(place < context.config.always_continued and is_candidate)


def _opportunity_cost(look_ahead: LookAhead) -> float:
    """The best new trial's rate. A running job is held to the estimate from when its trial was chosen, or a later one.

    A trial that the caller began may have neither, so one is made then. Making one at every report would take 1.6
    times the thinking, and finish more weak trials.
    """
    job, known = look_ahead.context.judged, look_ahead.context.state.opportunity_cost
    if job and known and known.trials >= job.setting:
        return known.log_rate
    return best_new(LookAhead(look_ahead.incumbents) if job else look_ahead).rate
