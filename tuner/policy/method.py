"""The frame that every search method fills in."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

from tuner.models import Kernel, SpaceKernel
from tuner.policy import screening
from tuner.policy.beliefs import Beliefs, Memory
from tuner.policy.context import Context, Suggestion
from tuner.policy.first_design import first_design
from tuner.policy.history import History
from tuner.policy.records import Evaluation
from tuner.space import Domain, Params, Problem, Space
from tuner.space.dimensions import is_number
from tuner.space.problem import Levels

FIRST_DESIGN = 3  # with good priors, a model chooses better than a larger design does, in any dimension


@dataclass(frozen=True, kw_only=True)
class Method:
    """A function of history: it holds settings only, does no I/O, and draws from `context.rng` alone.

    A method chooses a setting (`choose`) and its fidelity (`fidelity`), and may stop runs (`keep_going`) and take
    them up again (`promote`). Screening by side tasks and the first design are shared.
    """

    first_design: int | None = None  # results to gather before trusting a model
    # Seconds of thinking allowed for each second, or unit of cost, of evaluating. Past that, models keep their last
    # fit. Any finite value makes suggestions depend on the clock, so a seed no longer repeats a run.
    gamma: float = math.inf
    strict: bool = False  # if even suggestions without a refit take more than `gamma` allows, draw at random

    def __post_init__(self) -> None:
        if not (self.gamma == math.inf or (is_number(self.gamma) and self.gamma >= 0)):
            raise ValueError(f"gamma must be a number, 0 or more, not {self.gamma!r}")

    needs_objective: ClassVar[bool] = True
    caution: ClassVar[float] = 0.0  # standard deviations that `recommend` adds to each expected score

    def check(self, problem: Problem) -> None:
        """Raise ValueError if the method can't serve this problem."""

    def make_kernel(self, domain: Domain) -> Kernel:
        return SpaceKernel(domain) if isinstance(domain, Space) else domain.kernel()

    def make_beliefs(self, history: History, memory: Memory) -> Beliefs:
        return Beliefs(history, lambda: self.make_kernel(history.problem.domain), memory)

    def choose(self, context: Context) -> Params | None:
        """A setting that `context.admit` accepts, once each objective has results; None if there is none."""
        raise NotImplementedError

    def fidelity(self, context: Context, params: Params) -> Levels:
        return dict(context.problem.top)

    def promote(self, context: Context, last_resort: bool) -> Suggestion | None:
        """A paused run to take further. `last_resort` says that no new setting can start instead."""
        return None

    def keep_going(self, context: Context, evaluation: Evaluation) -> bool:
        """Asked at each of `problem.checks` that a run passes."""
        return True

    def suggest(self, context: Context) -> Suggestion | None:
        if step := screening.owed(context):
            return self._assign(context, *step)
        promotes = context.may_promote and context.task in (None, context.problem.main)
        thinks = context.may_start and not context.must_guess
        if promotes and thinks and (promoted := self.promote(context, last_resort=False)):
            return promoted
        if context.may_start and screening.has_room(context):
            if context.may_wait and context.task == context.problem.main and context.problem.side_tasks:
                return None  # new settings start on the measuring resource
            if context.must_guess and context.history.finished:
                params = context.problem.domain.draw(context.rng, context.admit, context.fixed)
            else:
                params = self.choose(context) if self.is_informed(context) else self.initial(context)
            if params is not None:
                return self._assign(context, params, screening.next_task(context, params))
        return self.promote(context, last_resort=True) if promotes else None

    def _assign(self, context: Context, params: Params, task: str | None) -> Suggestion | None:
        if task is None:
            # The setting waits on a measurement that it shares with a running job; one more does no harm.
            task = context.task or context.problem.side_tasks[0]
        return Suggestion(params, task, self.fidelity(context, params) if task == context.problem.main else {})

    def design_size(self, problem: Problem) -> int:
        return self.first_design or FIRST_DESIGN

    def is_informed(self, context: Context) -> bool:
        """Whether the first design is done. While nothing but rejections or failures come back, models steer."""
        history, size = context.history, self.design_size(context.problem)
        if len(history.settings) < max(size, 1 + len(context.hints)):
            return False
        return all(len(context.beliefs.table(metric)) >= min(size, 3) for metric in context.problem.objectives)

    def initial(self, context: Context) -> Params | None:
        return first_design(context)
