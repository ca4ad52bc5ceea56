"""The two ways to run a design: ask and tell, and a decorated function."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tuner import study as plain
from tuner.acquisition.feasibility import log_feasible
from tuner.design.cache import SAMPLERS, PosteriorCache
from tuner.design.findings import Findings
from tuner.design.goals.goal import Goal
from tuner.design.models.posterior import Model
from tuner.design.mps import MPS
from tuner.history import State
from tuner.runner.decorator import Tuned
from tuner.space import Array, Dimension, Limit, Params, Problem, Space
from tuner.study.thinking import own_numerics
from tuner.surrogates import models as engine

Models = Mapping[str, Model] | None


class Study(plain.Study):
    """A `tuner.Study` whose experiments serve a goal.

    Args:
        space: Parameters by name, as for `tuner.Study`.
        goal: What is wanted, such as `Learn("a") + Maximize("b")`, or an `MPS`.
        models: A `GaussianProcess` or a `Law` by quantity. The others get a Gaussian process.
        **options: Those of `tuner.Study`, such as `constraints`, `where`, `seed` and `store`.
    """

    method: MPS

    def __init__(self, space: Mapping[str, Dimension], goal: Goal | MPS, models: Models = None, **options: Any) -> None:
        if isinstance(goal, MPS) and models:
            raise ValueError("an MPS holds its own models")
        method = goal if isinstance(goal, MPS) else MPS(goal, models or {})
        super().__init__(space, method=method, **method.metrics(), **options)

    def _posteriors(self) -> PosteriorCache:
        """On a copy of the state, so that looking doesn't change later suggestions."""
        models = self._context(self.state).models
        models.cache[SAMPLERS] = self._cache.setdefault(SAMPLERS, {})
        return self.method.posteriors(models)

    @property
    def findings(self) -> Findings:
        """Predictions and parameter estimates from the results so far."""
        return Findings(self._posteriors())

    def recommend(self, probability: float = 0.95, *, fixed: Mapping[str, Any] | None = None) -> Params:
        """As `tuner.Study.recommend`, by the quantity's own model. `fixed` gives the best choice in one context."""
        usual = super().recommend(probability, fixed=fixed)
        name, sign = next(iter(self.problem.objectives.items()))
        if name not in self.method.models:
            return usual
        with self._lock, own_numerics():
            cache = self._posteriors()
            posterior, feasible = cache.posterior(name), log_feasible(cache.engine)

            def score(rows: Array) -> Array:
                shortfall = feasible(rows) - np.log(probability)
                return np.where(shortfall >= 0, -sign * posterior.predict(rows)[0], 1e100 * (shortfall - 1))

            context = self._context(self.state, number=0, fixed=self._checked(fixed))
            return context.maximize(score, admit=lambda _: True) or usual


class Experiment[**P, R](Tuned[P, R]):
    """A decorated function: `run` takes what it does with `tuner.tune`."""

    def findings(self, result: plain.Result) -> Findings:
        """Predictions and parameter estimates from a `result` that `run` or `tuner.load` returned."""
        method = self._study_options["method"]
        return Findings(
            method.posteriors(engine.Models(result.history, method.parts.surrogate, State(), method.config))
        )


def experiment[**P, R](
    space: Mapping[str, Dimension],
    goal: Goal,
    models: Models = None,
    *,
    constraints: Mapping[str, Limit] | None = None,
    **options: Any,
) -> Callable[[Callable[P, R]], Experiment[P, R]]:
    """As `tuner.tune`, for a function that does an experiment and returns the goal's quantities.

    Args:
        space: Parameters by name, as for `tuner.Study`.
        goal: What is wanted, such as `Learn("a") + Maximize("b")`.
        models: A `GaussianProcess` or a `Law` by quantity. The others get a Gaussian process.
        constraints: Limits by metric, such as `{"cost": tuner.AtMost(5)}`.
        **options: Further arguments of `tuner.tune`.
    """
    method = MPS(goal, models or {})
    wanted = {**method.metrics(), "constraints": constraints}
    problem = Problem(Space(space), **wanted)
    method.check(problem)
    return lambda function: Experiment(function, problem, {"space": space, "method": method, **wanted, **options})
