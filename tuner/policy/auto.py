"""The default method: new settings, paused runs and running ones all compete on value for their cost."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tuner.models import Kernel, SpaceKernel
from tuner.policy import audit
from tuner.policy.context import Context, Suggestion
from tuner.policy.ladder import Ladder
from tuner.policy.method import Method
from tuner.policy.outlook import Option, Outlook, Run
from tuner.policy.pending import log_apart
from tuner.policy.records import Evaluation
from tuner.policy.wander import wander
from tuner.space import Domain, Params, Space
from tuner.space.problem import Levels

CONTENDERS = 8  # paused runs that are weighed against a new setting
WORTH_FINISHING = math.log(0.01)  # expected improvement, in standard deviations of the results
TIME_MARGIN = 1.6  # the closing phase starts when a leader needs more than one in this many parts of what is left

_ladder = lru_cache(16)(Ladder)


@dataclass(frozen=True, kw_only=True)
class Auto(Method):
    caution = 1.0  # its trend can promise much where there are no results

    def make_kernel(self, domain: Domain) -> Kernel:
        return SpaceKernel(domain, trend=True, tallies=True) if isinstance(domain, Space) else domain.kernel()

    def choose(self, context: Context) -> Params | None:
        outlook = Outlook(context, _ladder(context.problem))
        return wander(outlook, self._entry(context)) or self._best_new(outlook)

    def _best_new(self, outlook: Outlook) -> Params | None:
        """Also remembers the stage to start it at, and its rate, which every other job has to beat."""
        context, memory = outlook.context, outlook.context.beliefs.memory
        if "new" in context.scratch:
            return context.scratch["new"]
        apart = log_apart(context)
        domain, stages = context.problem.domain, np.arange(len(outlook.ladder.stages))
        entry = self._entry(context)
        params = domain.maximize(
            lambda rows: outlook.rate_of_new(rows, entry) + apart(rows),
            context.rng,
            outlook.seeds(),
            context.admit,
            context.fixed,
        )
        if params is not None and len(stages) > 1 and not context.beliefs.full_only:
            rates = outlook.rate_of_new(np.array([domain.encode(params)] * len(stages)), stages)
            memory["entry"] = {"stage": int(rates.argmax()), "rate": float(rates.max())}
        context.scratch["new"] = params
        return params

    def _entry(self, context: Context) -> int:
        """The stage that was best for the last new setting."""
        return -1 if context.beliefs.full_only else context.beliefs.memory.get("entry", {"stage": 0})["stage"]

    def fidelity(self, context: Context, params: Params) -> Levels:
        return _ladder(context.problem).target(self._entry(context))

    def promote(self, context: Context, last_resort: bool) -> Suggestion | None:
        history, problem = context.history, context.problem
        if not context.beliefs.full_only:
            audit.review(context)
        outlook = Outlook(context, _ladder(problem)) if history.paused else None
        if outlook is None or not (last_resort or self.is_informed(context)):
            return None
        modelled = len(outlook.beliefs) == len(problem.objectives) and not context.beliefs.full_only
        if modelled and not last_resort and (index := audit.due(outlook)) is not None:
            context.beliefs.memory["audits"] = [*audit.audited(context), index]
            return Suggestion(history.settings[index].params, problem.main, dict(problem.top))
        runs = outlook.contenders(CONTENDERS) if modelled else []
        if runs and not last_resort:
            self._best_new(outlook)
        best = self._pick(outlook, outlook.options(runs), last_resort) if runs else None
        if best:
            return Suggestion(
                history.settings[best.run.setting].params, problem.main, outlook.ladder.target(best.stage)
            )
        if last_resort and not context.may_wait:  # the space is used up, but not yet at full fidelity
            settings = (history.settings[index].params for index in sorted(history.paused))
            return next((Suggestion(p, problem.main, dict(problem.top)) for p in settings if context.matches(p)), None)
        return None

    def keep_going(self, context: Context, evaluation: Evaluation) -> bool:
        if context.beliefs.full_only or evaluation.setting in audit.audited(context):
            return True
        outlook, axis = Outlook(context, _ladder(context.problem), evaluation), str(context.problem.resumable)
        closing = not context.may_start
        if len(outlook.beliefs) < len(context.problem.objectives):
            return True  # this run's reports don't carry every objective
        if not context.history.settings[evaluation.setting].modelled:
            return True
        if not (closing or "entry" in context.beliefs.memory):  # the first design, with nothing to compare to
            return not context.pause and not context.history.finished
        run = Run(evaluation.setting, {**evaluation.target, axis: evaluation.step}, warm=True)
        rivals = outlook.contenders(CONTENDERS // 2) if closing else []
        best = self._pick(outlook, outlook.options([run, *rivals]), closing)
        return best is not None and best.run is run

    def _pick(self, outlook: Outlook, options: list[Option], last_resort: bool) -> Option | None:
        """The run to take further, if any is worth more than a new setting."""
        top, empty_handed = len(outlook.ladder.stages) - 1, not outlook.delivered.any()
        in_time = [option for option in options if option.cost_to_finish <= outlook.prices.left]
        if not in_time:
            return min(options, key=lambda o: o.cost_to_finish)._replace(stage=top) if empty_handed else None
        leader, best = max(in_time, key=lambda o: o.gain), max(in_time, key=lambda o: o.rate)
        if leader.gain > WORTH_FINISHING or empty_handed:
            if leader.cost_to_finish * TIME_MARGIN > outlook.prices.left:
                return leader._replace(stage=top)
            if last_resort:
                return best if best.gain > WORTH_FINISHING else leader
        to_beat = outlook.context.beliefs.memory.get("entry", {"rate": -math.inf})["rate"]
        return best if not last_resort and best.rate >= to_beat else None
