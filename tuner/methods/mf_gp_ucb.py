"""MF-GP-UCB (Kandasamy, Dasarathy, Oliva, Schneider and Póczos, 2016): a few levels, each with a GP of its own."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tuner.methods.acquisitions import growing_beta, log_hinge
from tuner.methods.fidelities import MultiFidelity, untried
from tuner.methods.modelled import objective, pending
from tuner.models import GP, fit
from tuner.policy import Context, Suggestion
from tuner.policy.beliefs import REFIT_GROWTH
from tuner.policy.feasibility import log_feasible
from tuner.space import Array, Params, Problem, Score
from tuner.space.problem import Levels

START = 0.01  # of the results' range: the first bound on the gap between levels, and the first threshold
PATIENCE_FACTOR = 5  # on a level's threshold, when it has been used for as much as the next level would cost
MAX_LEVELS = 4  # taken from continuous axes; each further GP splits the results more thinly


class Tiers:
    """An independent GP for each level that has results, all on one scale. `zeta` bounds the gap between levels."""

    def __init__(self, context: Context, levels: list[Levels]) -> None:
        belief, rows = objective(context.beliefs), context.history.rows.array
        self.depths = np.array([context.problem.depths(level) for level in levels]).reshape(len(levels), -1)
        self.range = float(np.ptp(belief.gp.y)) or 1.0
        self.results: list[dict[int, float]] = []  # setting -> result
        self.gps: dict[int, GP] = {}
        for m, depth in enumerate(self.depths):
            here = self.at(belief.gp.points.depths, depth, len(belief.settings))
            self.results.append(dict(zip(belief.settings[here].tolist(), belief.gp.y[here].tolist())))
            if here.any():
                self.gps[m] = _regress(context, f"level {levels[m]}", rows[belief.settings[here]], belief.gp.y[here])
        self.zeta = START * self.range
        for lower, upper in zip(self.results, self.results[1:]):
            for gap in (abs(upper[setting] - lower[setting]) for setting in upper if setting in lower):
                self.zeta = 2 * gap if gap > 0.9 * self.zeta else self.zeta

    @staticmethod
    def at(depths: Array, depth: Array, count: int) -> Array:
        return np.broadcast_to((np.abs(depths - depth) < 1e-9).all(1), count)

    def believe(self, context: Context) -> None:
        rows, depths = pending(context)
        for m, gp in self.gps.items():
            self.gps[m] = gp.with_pending(rows[self.at(depths, self.depths[m], len(rows))])

    def bound(self, rows: Array, beta: float) -> Array:
        """The tightest of the levels' lower bounds on the result at full fidelity."""
        bounds = []
        for m, gp in self.gps.items():
            mean, sd = gp.predict(rows)
            bounds.append(mean - math.sqrt(beta) * sd - (len(self.depths) - 1 - m) * self.zeta)
        return np.max(bounds, axis=0) if bounds else np.zeros(len(rows))


def _regress(context: Context, name: str, rows: Array, y: Array) -> GP:
    beliefs, covariance = context.beliefs, context.beliefs.covariance(0)
    state = beliefs.memory.get(name, {"count": 0, "theta": covariance.prior.mean})
    points, theta = covariance.points(rows), np.array(state["theta"])
    if len(theta) != len(covariance.prior.mean):  # left by a method with another kernel
        state, theta = {"count": 0}, covariance.prior.mean
    if beliefs.may_refit and len(y) > (1 + REFIT_GROWTH) * state["count"]:
        theta = fit(covariance, points, y, theta if state["count"] else None)
        beliefs.memory[name] = {"count": len(y), "theta": theta.tolist()}
    return GP(covariance, theta, points, y)


def thresholds(first: float, costs: Array, used: list[int]) -> Array:
    """The spread at which each level stops being asked, after the levels in `used` were."""
    limits, in_a_row = np.full(len(costs) - 1, first), np.zeros(len(costs) - 1)
    for m in used:
        in_a_row = np.where(np.arange(len(limits)) >= m, in_a_row + 1, 0)
        stuck = in_a_row > costs[1:] / costs[:-1]
        limits[stuck], in_a_row[stuck] = np.minimum(limits[stuck] * PATIENCE_FACTOR, 1e9), 0
    return limits


@dataclass(frozen=True, kw_only=True)
class MFGPUCB(MultiFidelity):
    """Cheap levels rule regions out. A setting is tried at the lowest level that is still unsure of it."""

    levels: Sequence[Mapping[str, Any]] | None = None  # cheapest first, ending at the top; by default from the axes

    def check(self, problem: Problem) -> None:
        super().check(problem)
        self.require("acquisition", self.acquisition == "ucb", '"ucb"')
        self.require("mcmc", not self.mcmc, "0")
        self.require_among("pending", ("believe", "ignore"))
        if not problem.axes:
            self.refuse('the problem has no fidelity= axis; "ucb" is the same method without one')
        if self.levels is not None:
            legal = isinstance(self.levels, Sequence) and all(
                isinstance(level, Mapping)
                and set(level) == set(problem.axes)
                and all(axis.holds(level[name]) for name, axis in problem.axes.items())
                for level in self.levels
            )
            ordered = legal and self.levels and self.levels[-1] == problem.top and problem.top not in self.levels[:-1]
            self.require("levels", ordered, f"a list of fidelities on {problem.axes} that ends with {problem.top}")

    def ladder(self, problem: Problem) -> list[Levels]:
        if self.levels is not None:
            return [dict(level) for level in self.levels]
        rungs = {name: axis.rungs() for name, axis in problem.axes.items()}
        count = max(
            len(rungs[name]) if axis.levels else min(len(rungs[name]), MAX_LEVELS)
            for name, axis in problem.axes.items()
        )
        shares = np.linspace(1, 0, count)[::-1]
        return [{name: steps[round(share * (len(steps) - 1))] for name, steps in rungs.items()} for share in shares]

    def beta_at(self, context: Context) -> float:
        steps = len(context.history.finished) + 1
        return growing_beta(context.problem.domain.width, steps, 0.2) if self.beta is None else self.beta

    def _tiers(self, context: Context) -> Tiers:
        tiers = Tiers(context, self.ladder(context.problem))
        if self.pending == "believe":
            tiers.believe(context)
        return tiers

    def score(self, context: Context) -> Score:
        tiers, beta, feasible = self._tiers(context), self.beta_at(context), log_feasible(context.beliefs)
        best = objective(context.beliefs).gp.y.min()
        return lambda rows: log_hinge(best - tiers.bound(rows, beta)) + feasible(rows)

    def fidelity(self, context: Context, params: Params) -> Levels:
        problem, levels = context.problem, self.ladder(context.problem)
        if context.must_guess or not self.is_informed(context):
            return levels[min(context.history.trained % 3 // 2, len(levels) - 1)]  # mostly the first, some second
        tiers, row = self._tiers(context), np.asarray(problem.domain.encode(params))
        used = [levels.index(e.target) for e in context.history.finished if e.target in levels]
        limits = thresholds(START * tiers.range, self.costs(context, row, levels, tiers.depths), used)
        width = math.sqrt(self.beta_at(context))
        for m in np.flatnonzero(untried(context, params, tiers.depths)[:-1]).tolist():
            if m not in tiers.gps or width * tiers.gps[m].predict(row[None])[1][0] >= limits[m]:
                return levels[m]
        return levels[-1]

    def promote(self, context: Context, last_resort: bool) -> Suggestion | None:
        return super().promote(context, last_resort) or (None if last_resort else self._recheck(context))

    def _recheck(self, context: Context) -> Suggestion | None:
        """A result far from what the level below expected is repeated there, to test the bound between them."""
        history, levels = context.history, self.ladder(context.problem)
        last = history.finished[-1] if history.finished else None
        if last is None or last.error or last.target not in levels[1:] or not self.is_informed(context):
            return None
        setting, m, tiers = history.settings[last.setting], levels.index(last.target), Tiers(context, levels)
        tested = any(e.target == levels[m - 1] or not e.done for e in setting.trainings)
        if tested or last.setting in tiers.results[m - 1] or last.setting not in tiers.results[m]:
            return None
        if m - 1 not in tiers.gps or not setting.inside or not context.matches(setting.params):
            return None
        surprise = tiers.results[m][last.setting] - tiers.gps[m - 1].mean(history.rows.array[[last.setting]])[0]
        return Suggestion(setting.params, last.task, levels[m - 1]) if abs(surprise) > 0.9 * tiers.zeta else None
