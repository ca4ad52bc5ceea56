"""What all the named methods share: the choice of kernel, and sampled hyper-parameters."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NoReturn

import numpy as np

from tuner.models import GP, Kernel, SpaceKernel
from tuner.models.kernels import SHAPES
from tuner.models.mcmc import sample_hyperparameters
from tuner.policy import Context, Method
from tuner.policy.beliefs import Belief, Beliefs
from tuner.policy.pending import MAX_PENDING
from tuner.space import Array, Domain, Problem, Space
from tuner.space.dimensions import is_number

MAX_SAMPLES = 200  # each holds a factorisation for every metric
MAX_PARAMETERS = 500  # for methods that keep a gradient or a kernel matrix for each


@dataclass(frozen=True, kw_only=True)
class Modelled(Method):
    kernel: str = "matern52"  # or "se"; a Domain with a kernel of its own keeps it
    mcmc: int = 0  # samples of the hyper-parameters to average over; 0 uses the most probable ones

    def check(self, problem: Problem) -> None:
        self.require_among("kernel", SHAPES)
        self.require_count("mcmc", 0, MAX_SAMPLES)
        if len(problem.objectives) > 1 and not self.serves_several_objectives:
            self.refuse('it serves one objective; "auto" and "ei" serve several')

    @property
    def serves_several_objectives(self) -> bool:
        return False

    def make_kernel(self, domain: Domain) -> Kernel:
        return SpaceKernel(domain, self.kernel) if isinstance(domain, Space) else domain.kernel()

    def worlds(self, context: Context) -> list[Beliefs]:
        """The models, once for each sample of their hyper-parameters."""
        return [Sampled(context, index, self.mcmc) for index in range(self.mcmc)] or [context.beliefs]

    def refuse(self, reason: str) -> NoReturn:
        raise ValueError(f"{type(self).__name__} can't be used here: {reason}")

    def require_space(self, problem: Problem, needs: str) -> Space:
        if not isinstance(problem.domain, Space):
            self.refuse(f'it needs {needs}, which a {type(problem.domain).__name__} lacks; "ei" and "ts" do not')
        if problem.domain.width > MAX_PARAMETERS:
            self.refuse(f"it takes up to {MAX_PARAMETERS} parameters, not {problem.domain.width}")
        return problem.domain

    def require(self, name: str, holds: Any, expected: str) -> None:
        if not holds:
            raise ValueError(f"{type(self).__name__}: {name} must be {expected}, not {getattr(self, name)!r}")

    def require_among(self, name: str, choices: Any) -> None:
        self.require(name, getattr(self, name) in list(choices), f"one of {', '.join(choices)}")

    def require_count(self, name: str, low: int, high: int) -> None:
        value = getattr(self, name)
        holds = is_number(value) and isinstance(value, Integral) and low <= int(value) <= high
        self.require(name, holds, f"a whole number from {low} to {high}")


class Sampled(Beliefs):
    """The study's models under one sample of their hyper-parameters. Samples are renewed with each fit."""

    def __init__(self, context: Context, index: int, count: int) -> None:
        fitted = context.beliefs
        super().__init__(fitted.history, lambda: fitted.kernel, fitted.memory)
        self._context, self._index, self._count = context, index, count
        self._resampled: dict[str, Belief] = {}

    def of(self, metric: str) -> Belief | None:
        belief = self._context.beliefs.of(metric)
        if belief and metric not in self._resampled:
            gp, name = belief.gp, f"samples of {metric}"
            kept = self.memory.get(name)
            if not kept or kept["around"] != gp.theta.tolist() or len(kept["thetas"]) != self._count:
                thetas = sample_hyperparameters(gp, self._count, self._context.rng)
                kept = self.memory[name] = {"around": gp.theta.tolist(), "thetas": thetas.tolist()}
            theta = np.array(kept["thetas"][self._index])
            self._resampled[metric] = replace(belief, gp=GP(gp.covariance, theta, gp.points, gp.y))
        return self._resampled.get(metric)

    def failure(self) -> Belief | None:
        return self._context.beliefs.failure()


def objective(beliefs: Beliefs, index: int = 0) -> Belief:
    belief = beliefs.of(list(beliefs.problem.objectives)[index])
    assert belief is not None, "a method chooses only once each objective has results"
    return belief


def pending(context: Context, task: str | None = None) -> tuple[Array, Array]:
    """The rows of the settings that are running or being screened, and the depths that they will be trained to.

    With `task`, only those on which that task is running.
    """
    history, problem = context.history, context.problem
    targets = {e.setting: e.target for e in history.running.values() if e.task == (task or problem.main)}
    indexes = [index for index in context.pending().tolist() if task is None or index in targets][-MAX_PENDING:]
    depths = np.array([problem.depths(targets.get(index) or problem.top) for index in indexes])
    return history.rows.array[indexes], depths.reshape(len(indexes), len(problem.axes))


def believing(gp: GP, context: Context, task: str | None = None) -> GP:
    """The model as if every pending setting had returned its expected result."""
    rows, depths = pending(context, task)
    return gp.with_pending(rows, depths[:, : gp.covariance.axes])
