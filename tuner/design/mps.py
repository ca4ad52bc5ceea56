"""Myopic posterior sampling (Kandasamy, "Bayesian Design of Experiments via Posterior Sampling", 2018).

With data D and a goal's penalty L, draw a truth t from the posterior, and choose the experiment x that minimises
E[L(t, D + (x, y))], where the result y is distributed as it would be under t.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np

from tuner.acquisition import Acquisition, Context
from tuner.acquisition.feasibility import limits
from tuner.acquisition.thompson import drawn_excess
from tuner.design.cache import PosteriorCache
from tuner.design.goals.goal import Gain, Goal, PosteriorSample
from tuner.design.goals.optimising import Optimum
from tuner.design.models.posterior import Draw, Model, Posterior
from tuner.methods import Method
from tuner.space import Array, Params, Problem, Score, Space
from tuner.surrogates.models import Models

MAX_DRAWS = 100
FORBIDDEN = -1e100  # below any gain: the score of an experiment that would break a limit, or fail


@dataclass(frozen=True)
class MPS(Method):
    """The method behind `design.Study`: draw one truth, and do the experiment that would then serve the goal best.

    Args:
        goal: What is wanted, such as `Learn("a") + Maximize("b")`.
        models: A `GaussianProcess` or a `Law` by quantity. The others get a Gaussian process.
        draws: A goal that estimates something plans for the draw with the largest penalty among this many. 1 is the
            published rule, which in a one-parameter problem picks the least informative experiment half the time;
            with 6 it does so 2% of the time.
    """

    goal: Goal
    models: Mapping[str, Model] = field(default_factory=dict)
    draws: int = 6
    needs_objective = False

    def __post_init__(self) -> None:
        if not isinstance(self.goal, Goal):
            raise TypeError(f'the goal must be one of tuner.design\'s, such as Learn("yield"), not {self.goal!r}')
        if not isinstance(self.models, Mapping) or not all(isinstance(m, Model) for m in self.models.values()):
            raise TypeError(f"models maps quantities to a GaussianProcess or a Law, not {self.models!r}")
        if not (isinstance(self.draws, Integral) and 1 <= self.draws <= MAX_DRAWS):
            raise ValueError(f"draws must be a whole number from 1 to {MAX_DRAWS}, not {self.draws!r}")
        for name in self.models:
            if name not in self.goal.quantities:
                raise ValueError(f"models names {name!r}, but the goal is about {', '.join(self.goal.quantities)}")

    def metrics(self) -> dict[str, Any]:
        """The goal's quantities, as arguments of `tuner.Study`."""
        optima = [term for term in self.goal.terms if isinstance(term, Optimum)]
        return {
            "minimize": list(dict.fromkeys(term.quantity for term in optima if term.sign < 0)),
            "maximize": list(dict.fromkeys(term.quantity for term in optima if term.sign > 0)),
            "observe": [name for name in self.goal.quantities if all(term.quantity != name for term in optima)],
        }

    def check(self, problem: Problem) -> None:
        space = problem.domain
        if not isinstance(space, Space) or problem.axes:
            raise ValueError("MPS needs a space of Float, Int and Choice parameters, and no fidelity axes")
        for name in self.goal.quantities:
            if name in space.names:
                raise ValueError(f"{name!r} is both a parameter and a measured quantity")
            if problem.task_of.get(name) != problem.main:
                raise ValueError(f"the goal is about {name!r}, so each experiment must measure it")
        for term in self.goal.terms:
            if isinstance(term, Optimum) and problem.objectives.get(term.quantity) != -term.sign:
                raise ValueError(f"the study's minimize= and maximize= disagree with the goal on {term.quantity!r}")
            term.check(space, self.models)
        for model in self.models.values():
            model.check(space)

    def own_acquisition(self) -> Acquisition:
        return _BestForTheGoal(self)

    def posteriors(self, engine: Models) -> PosteriorCache:
        return PosteriorCache(engine, self.goal, self.models)

    def is_informed(self, context: Context) -> bool:
        history, size = context.history, self.design_size(context)
        waiting = [name for name in self.goal.quantities if name not in self.models or self.models[name].needs_results]
        if len(history.settings) < (size if waiting else self.first_design or 0):
            return False
        return all(len(history.observed[name]) >= min(size, 3) for name in waiting)

    def choose(self, context: Context) -> Params | None:
        # An optimum is worth refining locally. The gain of other goals varies too slowly for that to pay.
        finely = all(isinstance(term, Optimum) and not term.per for term in self.goal.terms)
        sample = self.posterior_sample(context, quick=not finely)
        gains = self.gains(sample)

        def score(rows: Array) -> Array:
            excess = sample.excess(rows)
            total = sum(weight * gain.score(rows) for weight, gain in gains)
            return np.where(excess > 0, FORBIDDEN * (1 + excess), total)

        ranked = sorted((rank, k) for k, (_, gain) in enumerate(gains) for rank in range(len(gain.seeds)))
        seeds = np.array([gains[k][1].seeds[rank] for rank, k in ranked]).reshape(-1, sample.space.width)
        if affordable := [gain.candidates for _, gain in gains if gain.candidates]:
            return _best_candidate(sample, score, seeds, min(affordable))
        return context.maximize(score, seeds=seeds) if finely else context.maximize(score, seeds=seeds, rounds=0)

    def posterior_sample(self, context: Context, quick: bool = True) -> PosteriorSample:
        posteriors = {name: self.posteriors(context.models).for_choosing(name) for name in self.goal.quantities}
        draws = {name: self.draw(context, name, posterior, quick) for name, posterior in posteriors.items()}
        return PosteriorSample(
            context, posteriors, draws, drawn_excess(limits(context.models), context.rng, quick), self.draws
        )

    def draw(self, context: Context, name: str, posterior: Posterior, quick: bool) -> Draw:
        return posterior.draw(context.rng, quick)

    def gains(self, sample: PosteriorSample) -> list[tuple[float, Gain]]:
        return [(term.weight, term.gain(sample)) for term in self.goal.terms]


@dataclass(frozen=True)
class _BestForTheGoal(Acquisition):
    method: MPS

    def propose(self, context: Context) -> Params | None:
        return self.method.choose(context)


def _best_candidate(sample: PosteriorSample, score: Score, seeds: Array, count: int) -> Params | None:
    """Two thirds of the candidates anywhere, and the rest near the seeds and the best of those."""
    space, context = sample.space, sample.context
    first = [space.draw(context.rng, context.admit, context.fixed) for _ in range(2 * count // 3)]
    if not (settings := list(filter(None, first))):
        return None
    rows = np.array([space.encode(params) for params in settings])
    values = score(rows)
    parents = np.vstack([rows[np.argsort(-values, kind="stable")[:3]], seeds[:3]])
    children = space.mutate(parents[np.arange(count // 3) % len(parents)], context.rng, 0.1, context.fixed)
    for row, value in zip(children, score(children)):
        if params := space.first_admitted([row], context.admit, context.fixed):
            settings.append(params)
            values = np.append(values, value)
    return settings[int(values.argmax())]
