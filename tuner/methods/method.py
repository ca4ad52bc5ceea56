"""The one engine behind every method: screening, promotion, the initial design, and then the acquisition."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, NoReturn

import numpy as np

from tuner.acquisition import Acquisition, Context, Pointwise, Suggestion
from tuner.acquisition.feasibility import log_feasible
from tuner.acquisition.pointwise import Utility
from tuner.acquisition.related import misled, portfolio
from tuner.config import DEFAULT, Config
from tuner.history import Evaluation
from tuner.schedulers import Scheduler, screening
from tuner.space import Params, Problem
from tuner.space.dimensions import is_number
from tuner.surrogates import AdditiveGP, FunctionSurrogate, GPSurrogate, Surrogate
from tuner.surrogates.function import Regressor

MOST_TRIED = 16  # of the portfolio's choices, for one that `where=` and the limits allow


class Parts(NamedTuple):
    surrogate: Surrogate
    acquisition: Acquisition
    scheduler: Scheduler


@dataclass(frozen=True, kw_only=True)
class Method:
    """A function of the history and the `State`: it does no I/O, and draws from `context.rng` alone.

    Every named method takes these arguments. Left out, the parts are its own; here they are a Gaussian process,
    expected improvement and full trainings.

    Args:
        surrogate: A `tuner.surrogates.Surrogate`, or a function `(x, y, rng)` that returns `lambda x: (mean, sd)`.
        acquisition: A `tuner.acquisition.Acquisition`, "ei", "pi", "ucb", or a function `(mean, sd, best)`.
        scheduler: A `tuner.schedulers.Scheduler`, such as `EarlyStopping()`.
        config: The constants of all three.
        first_design: Trials to gather before a model is trusted.
        gamma: Seconds of thinking allowed for each unit of cost. Past that, models keep their last fit. Any finite
            value makes suggestions depend on the clock, so a seed no longer repeats a search.
        strict: Draw at random while even suggestions without a refit take more than `gamma` allows.
    """

    surrogate: Surrogate | Regressor | None = None
    acquisition: Acquisition | Utility | str | None = None
    scheduler: Scheduler | None = None
    config: Config = DEFAULT
    first_design: int | None = None
    gamma: float = math.inf
    strict: bool = False

    needs_objective: ClassVar[bool] = True
    caution: ClassVar[float] = 0.0  # standard deviations that `recommend` adds to each expected score

    def __post_init__(self) -> None:
        if not (self.gamma == math.inf or (is_number(self.gamma) and self.gamma >= 0)):
            raise ValueError(f"gamma must be a number, 0 or more, not {self.gamma!r}")

    # What it is made of

    def own_surrogate(self) -> Surrogate:
        return GPSurrogate()

    def own_acquisition(self) -> Acquisition:
        return self.pointwise("ei")

    def pointwise(self, utility: Utility | str) -> Pointwise:
        return Pointwise(utility)

    def own_scheduler(self, acquisition: Any) -> Scheduler:
        return Scheduler()

    @cached_property
    def parts(self) -> Parts:
        surrogate, acquisition = self.surrogate or self.own_surrogate(), self.acquisition or self.own_acquisition()
        surrogate = surrogate if isinstance(surrogate, Surrogate) else FunctionSurrogate(surrogate)
        acquisition = acquisition if isinstance(acquisition, Acquisition) else self.pointwise(acquisition)
        return Parts(surrogate, acquisition, self.scheduler or self.own_scheduler(acquisition))

    # Its decisions

    def suggest(self, context: Context) -> Suggestion | None:
        scheduler, context.informed = self.parts.scheduler, self.is_informed(context)
        if step := screening.owed(context):
            return self._assign(context, *step)
        trains = context.task in (None, context.problem.main)
        promotes = context.promote and trains
        if promotes and context.may_start and not context.must_guess and (job := scheduler.promote(context, False)):
            return job
        if promotes and not context.may_start and (job := scheduler.promote(context, True)):
            return job
        if trains and (job := scheduler.repeat(context)):
            return job
        if context.may_start and screening.has_room(context):
            if not self.may_propose(context):
                return None
            params = self._new_trial(context)
            if params is not None and (not context.may_wait or scheduler.has_time_for(context, params)):
                return self._assign(context, params, screening.next_task(context, params))
        return scheduler.promote(context, True) if promotes and context.may_start else None

    def may_propose(self, context: Context) -> bool:
        """Whether a trial may begin on this resource now. A caller who can wait starts them on the measuring one."""
        problem = context.problem
        return context.may_start and not (context.may_wait and context.task == problem.main and problem.side_tasks)

    def suggest_fixed(self, context: Context) -> Suggestion | None:
        """A trial with the values of `context.fixed`; None if there is none left to train in full."""
        history, params = context.history, dict(context.fixed)
        if context.problem.domain.objection(params):  # some are left to choose
            context.informed = self.is_informed(context)
            if not (params := self._new_trial(context) or {}):
                return None
        elif not (context.admit(params) or getattr(history.find(params), "index", None) in history.paused):
            return None
        return self._assign(context, params, screening.next_task(context, params))

    def keep_going(self, context: Context, job: Evaluation) -> bool:
        has_results = len(context.history.finished) >= self.design_size(context)
        context.informed = has_results and self.is_informed(context)
        return self.parts.scheduler.keep_going(context, job)

    def _new_trial(self, context: Context) -> Params | None:
        _, acquisition, scheduler = self.parts
        if context.must_guess and context.history.finished:
            return context.problem.domain.draw(context.rng, context.admit, context.fixed)
        if acquisition.needs_model and (params := _known(context)):
            return params
        if not context.informed:
            return _initial(context)
        context.revisits = scheduler.revisits
        if (params := acquisition.propose(context)) is not None and not acquisition.chooses_rung:
            scheduler.consider(context, params)
        return params

    def _assign(self, context: Context, params: Params, task: str | None) -> Suggestion:
        # With no task, the trial waits on a measurement that it shares with a running job; one more does no harm.
        task = task or context.task or context.problem.side_tasks[0]
        trains = task == context.problem.main
        return Suggestion(params, task, self.parts.scheduler.fidelity(context, params) if trains else {})

    def design_size(self, context: Context) -> int:
        has_prior = self.parts.acquisition.uses_prior and context.models.trusts_related
        return self.first_design or (self.config.first_design_with_prior if has_prior else self.config.first_design)

    def is_informed(self, context: Context) -> bool:
        """Whether the initial design is done."""
        size = self.design_size(context)
        if not self.parts.acquisition.needs_model:
            return True
        settings = len(context.history.settings)
        if settings < size + self.config.portfolio_size and settings < size + len(misled(context)):
            return False
        return all(len(context.models.observations(metric)) >= min(size, 3) for metric in context.problem.objectives)

    # Checking its arguments

    def check(self, problem: Problem) -> None:
        """Raise ValueError if the method can't serve this problem."""
        is_surrogate = self.surrogate is None or isinstance(self.surrogate, Surrogate) or callable(self.surrogate)
        self.require("surrogate", is_surrogate, "a function (x, y, rng) that returns a predictor, or a Surrogate")
        if not (self.acquisition is None or isinstance(self.acquisition, Acquisition) or callable(self.acquisition)):
            self.require_among("acquisition", ("ei", "pi", "ucb"))
        self.require("scheduler", isinstance(self.scheduler, Scheduler | None), "a Scheduler, such as EarlyStopping()")
        self.require("config", isinstance(self.config, Config), "a tuner.Config")
        surrogate, acquisition, _ = self.parts
        is_gp = isinstance(surrogate, GPSurrogate | AdditiveGP)
        self.require("surrogate", is_gp or not acquisition.needs_gp, "a Gaussian process, whose kernel it needs")
        if len(problem.objectives) > 1 and not acquisition.serves_several_objectives:
            self.refuse('it serves one objective; "auto" and "ei" serve several')

    def refuse(self, reason: str) -> NoReturn:
        raise ValueError(f"{type(self).__name__} can't be used here: {reason}")

    def require(self, name: str, holds: Any, expected: str) -> None:
        if not holds:
            raise ValueError(f"{type(self).__name__}: {name} must be {expected}, not {getattr(self, name)!r}")

    def require_among(self, name: str, choices: Any) -> None:
        self.require(name, getattr(self, name) in list(choices), f"one of {', '.join(choices)}")

    def require_count(self, name: str, low: int, high: int) -> None:
        value = getattr(self, name)
        holds = is_number(value) and isinstance(value, Integral) and low <= int(value) <= high
        self.require(name, holds, f"a whole number from {low} to {high}")


def _known(context: Context) -> Params | None:
    """The user's guess, and then the portfolio of related runs."""
    domain, search = context.problem.domain, context.search()
    guesses = [] if context.history.settings else [domain.guess()]
    for known in [*filter(None, guesses), *portfolio(context)[:MOST_TRIED]]:
        if params := domain.initial(np.empty((0, domain.width)), search._replace(fixed={**known, **context.fixed})):
            return params
    return None


def _initial(context: Context) -> Params | None:
    """A spread. While nothing but rejections or failures come back, models steer."""
    history, domain, search = context.history, context.problem.domain, context.search()
    wasted = misled(context)
    taken = history.rows.array[[t.index for t in history.settings[-256:] if t.modelled and t.index not in wasted]]
    misses = len(history.settings) - history.trained - len(history.waiting) + history.failures
    if misses < context.config.misses_before_steering:
        return domain.initial(taken, search)
    # Any trial that is likely to pass will do, so ties go to the random candidates that are scored first.
    feasible = log_feasible(context.models)
    return domain.maximize(lambda rows: np.minimum(feasible(rows), np.log(0.5)), taken[-8:], search)
