"""Methods that score a setting by its predicted mean and spread: one recipe, and its named defaults."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tuner.methods import incumbent
from tuner.methods.acquisitions import Acquisition, confidence_bound, growing_beta, log_pi
from tuner.methods.modelled import Modelled, believing, objective
from tuner.methods.penalisation import penaliser
from tuner.methods.surrogate import Surrogate, SurrogateBeliefs
from tuner.policy import Context, History
from tuner.policy.beliefs import Beliefs, Memory
from tuner.policy.feasibility import log_feasible
from tuner.policy.pending import log_apart
from tuner.policy.recommend import recommend
from tuner.policy.refine import peak
from tuner.space import Array, Params, Problem, Score
from tuner.space.dimensions import is_number


@dataclass(frozen=True, kw_only=True)
class Bayesian(Modelled):
    """Maximises an acquisition times the chance of meeting every limit and of not failing."""

    acquisition: str | Acquisition = "ei"  # "ei", "pi", "ucb", or a function (mean, sd, best) -> log worth
    beta: float | None = None  # "ucb" looks sqrt(beta) deviations past the mean; by default it grows with time
    pending: str = "believe"  # running jobs: "believe" their expected results, "penalise" around them, or "ignore"
    surrogate: Surrogate | None = None  # (x, y, rng) -> a function x -> (mean, sd), in place of the GP

    def check(self, problem: Problem) -> None:
        if not callable(self.acquisition):
            self.require_among("acquisition", ("ei", "pi", "ucb"))
        super().check(problem)
        self.require("beta", self.beta is None or (is_number(self.beta) and self.beta >= 0), "a number, 0 or more")
        self.require_among("pending", ("believe", "penalise", "ignore"))
        if self.surrogate is not None:
            self.require("surrogate", callable(self.surrogate), "a function (x, y, rng) that returns a predictor")
            self.require("mcmc", not self.mcmc, "0 with a surrogate, which has no hyper-parameters to sample")
        if self.pending == "penalise":
            self.require("surrogate", self.surrogate is None, "None, since penalising needs the GP's gradient")
            self.require_space(problem, "distances and gradients")

    @property
    def serves_several_objectives(self) -> bool:
        return self.acquisition == "ei" and self.pending != "penalise"

    def make_beliefs(self, history: History, memory: Memory) -> Beliefs:
        if self.surrogate is None:
            return super().make_beliefs(history, memory)
        beliefs = SurrogateBeliefs(history, lambda: self.make_kernel(history.problem.domain), memory)
        beliefs.surrogate = self.surrogate
        return beliefs

    def choose(self, context: Context) -> Params | None:
        return peak(context, self.score(context))

    def score(self, context: Context) -> Score:
        rivals = self.rivals(context)
        parts = [self._worth(context, beliefs, rivals) for beliefs in self.worlds(context)]

        def averaged(rows: Array) -> Array:
            return np.logaddexp.reduce([part(rows) for part in parts]) - math.log(len(parts))

        if self.pending == "ignore":
            return averaged
        if self.pending == "believe":
            penalty = log_apart(context)
        else:
            penalty = penaliser(context, self.require_space(context.problem, "distances"))
        return lambda rows: averaged(rows) + penalty(rows)

    def rivals(self, context: Context) -> Array:
        return incumbent.rivals(context, with_pending=self.pending == "believe")

    def beta_at(self, context: Context) -> float:
        if self.beta is not None:
            return self.beta
        return growing_beta(context.problem.domain.width, len(context.history.finished) + 1)

    def _worth(self, context: Context, beliefs: Beliefs, rivals: Array) -> Score:
        feasible = log_feasible(beliefs)
        if context.problem.constraints and not (len(rivals) or len(context.history.leaders())):
            return incumbent.first_feasible(context, feasible)
        gps = [objective(beliefs, k).gp for k in range(len(context.problem.objectives))]
        gps = [believing(gp, context) for gp in gps] if self.pending == "believe" else gps
        front = incumbent.front(beliefs, rivals)
        named = {"pi": log_pi, "ucb": confidence_bound(self.beta_at(context))}
        acquisition = named.get(self.acquisition) if isinstance(self.acquisition, str) else self.acquisition

        def worth(rows: Array) -> Array:
            mean, sd = np.array([gp.predict(rows) for gp in gps]).swapaxes(0, 1)
            if acquisition is None:
                return front.log_gain(mean, sd) + feasible(rows)
            values = np.asarray(acquisition(mean[0], sd[0], front.best), float)
            if values.shape != (len(rows),) or np.isnan(values).any():
                raise ValueError(f"an acquisition must return one number, not NaN, for each of {len(rows)} settings")
            return values + feasible(rows)

        return worth


@dataclass(frozen=True, kw_only=True)
class EI(Bayesian):
    """Expected improvement; of the hypervolume, with several objectives."""


@dataclass(frozen=True, kw_only=True)
class PI(Bayesian):
    """The probability of improvement."""

    acquisition: str | Acquisition = "pi"


@dataclass(frozen=True, kw_only=True)
class UCB(Bayesian):
    """GP-UCB: the most optimistic confidence bound."""

    acquisition: str | Acquisition = "ucb"


@dataclass(frozen=True, kw_only=True)
class LP(UCB):
    """Local penalisation: a whole batch from one fit."""

    beta: float | None = 4.0  # two deviations, as in the paper's experiments
    pending: str = "penalise"


@dataclass(frozen=True, kw_only=True)
class EIC(Bayesian):
    """Expected improvement with constraints: improvement is over the recommendation, tried or not."""

    probability: float = 0.95  # how likely the recommendation must be to meet every limit

    def check(self, problem: Problem) -> None:
        super().check(problem)
        self.require("probability", is_number(self.probability) and 0 < self.probability < 1, "between 0 and 1")

    def rivals(self, context: Context) -> Array:
        rows, problem = super().rivals(context), context.problem
        if problem.constraints and (params := recommend(context, self.probability, rounds=4)):
            row = np.atleast_2d(problem.domain.encode(params))  # type: ignore[arg-type]
            if log_feasible(context.beliefs)(row)[0] >= math.log(self.probability):
                return np.vstack([rows, row])
        return rows
