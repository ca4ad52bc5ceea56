"""BOCA (Kandasamy, Dasarathy, Schneider and Póczos, 2017): the cheapest fidelity that is still uncertain."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tuner.methods.fidelities import MultiFidelity, untried
from tuner.methods.modelled import believing, objective
from tuner.policy import Context
from tuner.space import Array, Params, Problem
from tuner.space.dimensions import is_number
from tuner.space.problem import Levels

CANDIDATES = 625  # fidelities to choose among: a grid, or a random spread where axes are many
WINDOW = 20  # trainings between adjustments of the threshold


def threshold(c: float, amplitude: float, gap: Array, cost_share: Array, inputs: int) -> Array:
    """The deviation above which a cheap result is worth having. `inputs` counts parameters and fidelity axes."""
    return c * math.sqrt(amplitude) * gap * cost_share ** (1 / (inputs + 2))


def adapted(c: float, at_top: list[bool]) -> float:
    """Keeps between a quarter and three quarters of trainings at full fidelity."""
    for end in range(WINDOW, len(at_top) + 1, WINDOW):
        share = sum(at_top[end - WINDOW : end]) / WINDOW
        c = max(c / 2, min(c, 0.1)) if share > 0.75 else min(c * 2, max(c, 20.0)) if share < 0.25 else c
    return c


@lru_cache(8)
def candidates(problem: Problem) -> tuple[list[Levels], Array]:
    """Fidelities that are evenly spread in depth, the top first, and their depths."""
    count = min(max(int(CANDIDATES ** (1 / len(problem.axes))), 3), 100)
    by_axis = [
        sorted({axis.level_at(depth) for depth in np.linspace(0, axis.depth(axis.low), count)}, reverse=True)
        if not axis.levels or len(axis.levels) > count
        else axis.levels[::-1]
        for axis in problem.axes.values()
    ]
    by_axis = [[v for v in values if v > 0 or name != problem.resumable] for name, values in zip(problem.axes, by_axis)]
    if math.prod(map(len, by_axis)) <= 2 * CANDIDATES:
        chosen = list(itertools.product(*by_axis))
    else:
        picks = np.random.default_rng(0).random((2 * CANDIDATES, len(by_axis)))
        picks[0], picks[1] = 0.0, 0.999
        chosen = [tuple(values[int(u * len(values))] for values, u in zip(by_axis, pick)) for pick in picks]
    options = [dict(zip(problem.axes, levels)) for levels in chosen]
    return options, np.array([problem.depths(levels) for levels in options])


@dataclass(frozen=True, kw_only=True)
class BOCA(MultiFidelity):
    """One GP over settings and fidelities. The setting is chosen for full fidelity, then the fidelity for it."""

    c: float = 1.0  # the threshold's first scale: lower means more cheap runs

    def check(self, problem: Problem) -> None:
        super().check(problem)
        self.require("c", is_number(self.c) and self.c > 0, "a positive number")
        if not problem.axes:
            self.refuse('the problem has no fidelity= axis; "ucb" is the same method without one')

    def fidelity(self, context: Context, params: Params) -> Levels:
        problem, (options, depths) = context.problem, candidates(context.problem)
        row = np.asarray(problem.domain.encode(params))
        costs = self.costs(context, row, options, depths)
        qualifies = (costs < costs[0] * (1 - 1e-9)) & untried(context, params, depths)
        if qualifies.any() and (context.must_guess or not self.is_informed(context)):
            return dict(options[context.rng.choice(np.flatnonzero(qualifies))])  # shows how fidelities relate
        if qualifies.any():
            qualifies &= self._is_uncertain(context, row, depths, costs / costs[0])
        return dict(options[int(np.where(qualifies, costs, np.inf).argmin())] if qualifies.any() else problem.top)

    def _is_uncertain(self, context: Context, row: Array, depths: Array, cost_share: Array) -> Array:
        problem, history = context.problem, context.history
        gp = objective(context.beliefs).gp
        gp = believing(gp, context) if self.pending == "believe" else gp
        _, sd = gp.predict(np.repeat(row[None], len(depths), 0), depths)
        gap = np.sqrt(np.maximum(1 - gp.covariance.correlation(gp.theta, depths, depths[0]) ** 2, 0.0))
        point = gp.covariance.points(row[None])
        amplitude = gp.covariance.between_settings(gp.theta, point, point).item()
        c = adapted(self.c, [e.target == problem.top for e in history.finished if e.task == problem.main])
        needed = threshold(c, amplitude, gap, cost_share, len(problem.axes) + problem.domain.width)
        return (sd > needed) & (gap * math.sqrt(self.beta_at(context)) > gap.max())
