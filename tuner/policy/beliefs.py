"""Models of a history: one a metric, one of failure, and one of cost a task. Each is built when first needed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from tuner.models import GP, Covariance, Kernel, fit
from tuner.models.cost import CostModel
from tuner.models.warp import FIRST_BEND, Warp, likeliest_bend
from tuner.policy.history import History
from tuner.space import Array
from tuner.space.dimensions import is_number

MAX_RESULTS = 320  # in one model, which bounds the time of a suggestion however long the history
REFIT_GROWTH = 0.2  # hyper-parameters barely move until the data have grown by about this share
CONSTRAINT_REACH = 100.0  # limits are mostly on size or speed, which training longer doesn't change

Memory = dict[str, Any]  # JSON values that a policy carries from one suggestion to the next; stored with each job
T = TypeVar("T")


@dataclass(frozen=True)
class Belief:
    """A GP of `warp(sign * metric)`, so lower is better. It has a point for each entry of `settings`."""

    gp: GP
    warp: Warp
    settings: Array
    limit: float | None  # on the warped scale


class Beliefs:
    def __init__(self, history: History, kernel: Callable[[], Kernel], memory: Memory) -> None:
        self.history, self.problem, self.memory = history, history.problem, memory
        self._make_kernel = kernel
        self.may_refit = True  # False while judging a report, which must be quick and leave `memory` alone
        self._cache: dict[str, tuple[Any, Any]] = {}

    @cached_property
    def kernel(self) -> Kernel:
        return self._make_kernel()

    def _cached(self, name: str, version: Any, build: Callable[[], T]) -> T:
        if name not in self._cache or self._cache[name][0] != version:
            self._cache[name] = version, build()
        return self._cache[name][1]

    def table(self, metric: str) -> Array:
        """A metric's results, with those that running jobs have reported: setting, value, depths."""
        history, table = self.history, self.history.observed[metric].array
        live = [
            (evaluation.setting, metrics[metric], *self.problem.depths(levels))
            for _, evaluation in sorted(history.running.items())
            if evaluation.curve and history.settings[evaluation.setting].modelled
            for levels, metrics in history.sightings(evaluation)
            if is_number(metrics.get(metric))
        ]
        table = np.vstack([table, live]) if live else table
        return table[~table[:, 2:].any(1)] if self.full_only and metric in self.problem.objectives else table

    @property
    def full_only(self) -> bool:
        return "full only" in self.memory

    def forget_cheap_runs(self) -> None:
        """From now on, objectives are modelled from results at full fidelity alone."""
        for metric in self.problem.objectives:
            self.memory.pop(f"metric {metric}", None)
        self.memory["full only"] = True
        self._cache.clear()

    def of(self, metric: str) -> Belief | None:
        """None until the metric has a result."""
        table = self.table(metric)
        if not len(table):
            return None
        name = f"metric {metric}"
        version = len(self.history.finished), len(table), self._is_due(name, len(table))
        return self._cached(name, version, lambda: self._believe(name, metric, table))

    def _believe(self, name: str, metric: str, table: Array) -> Belief:
        problem, count = self.problem, len(table)
        constraint = problem.constraints.get(metric)
        sign = problem.objectives.get(metric) or (constraint.sign if constraint else 1)
        limit = sign * constraint.value if constraint else None
        if count > MAX_RESULTS:
            scores = sign * table[:, 1] if metric in problem.objectives else np.abs(sign * table[:, 1] - (limit or 0))
            table = table[_subset(scores, np.isin(table[:, 0], self.history.leaders()[: MAX_RESULTS // 8]))]
        settings, values = table[:, 0].astype(int), sign * table[:, 1]
        axes = len(problem.axes) if problem.task_of[metric] == problem.main else 0
        covariance = self.covariance(axes, metric in problem.objectives)
        gp, warp = self.regress(name, count, covariance, settings, table[:, 2 : 2 + axes], values, limit)
        return Belief(gp, warp, settings, None if limit is None else float(warp(np.array(limit))))

    def covariance(self, axes: int, is_objective: bool = True) -> Covariance:
        reach = {} if is_objective else {"reach": CONSTRAINT_REACH}
        return self._cached(f"covariance {axes} {is_objective}", 0, lambda: Covariance(self.kernel, axes, **reach))

    def _is_due(self, name: str, count: int) -> bool:
        fitted = self.memory.get(name, {"count": 0})["count"]
        return self.may_refit and count >= fitted + max(1, int(REFIT_GROWTH * min(fitted, 2 * MAX_RESULTS)))

    def regress(
        self,
        name: str,
        count: int,
        covariance: Covariance,
        settings: Array,
        depths: Array,
        values: Array,
        limit: float | None = None,
    ) -> tuple[GP, Warp]:
        """A warped GP. Its fit is remembered under `name`, and renewed when `count` has grown enough."""
        points = covariance.points(self.history.rows.array[settings], depths)
        state = self.memory.get(name, {"theta": [], "bend": FIRST_BEND})
        start = np.array(state["theta"]) if len(state["theta"]) == len(covariance.prior.mean) else None
        warp = Warp.of(values, state["bend"], limit)
        outdated = start is None and name in self.memory and self.may_refit  # the fit of another kernel
        if not (outdated or self._is_due(name, count)):
            return GP(covariance, covariance.prior.mean if start is None else start, points, warp(values)), warp
        theta = fit(covariance, points, warp(values), start)
        gp = GP(covariance, theta, points, warp(values))
        bend = likeliest_bend(gp, values, limit)
        self.memory[name] = {"count": count, "theta": theta.tolist(), "bend": bend}
        warp = Warp.of(values, bend, limit)
        return gp.with_outputs(warp(values)), warp

    def failure(self) -> Belief | None:
        """A model of whether jobs fail, with its limit halfway between failing and not; None if none has."""
        if not self.history.failures:
            return None

        def build() -> Belief:
            table = self.history.outcomes.array
            count = len(table)
            table = table[_subset(-table[:, 1])] if count > MAX_RESULTS else table
            settings = table[:, 0].astype(int)
            gp, warp = self.regress("failure", count, self.covariance(0), settings, table[:, :0], table[:, 1])
            limit = float(warp(np.array([0.0, 1.0])).mean())
            return Belief(gp, warp, settings, limit)

        count = len(self.history.outcomes)
        return self._cached("failure", (count, self._is_due("failure", count)), build)

    def cost(self, task: str) -> CostModel:
        history = self.history

        def build() -> CostModel:
            table = history.costs[task].array[-4 * MAX_RESULTS :]
            return CostModel(
                self.problem.domain, history.rows.array[table[:, 0].astype(int)], table[:, 2:], table[:, 1]
            )

        return self._cached(f"cost {task}", len(history.costs[task]), build)


def _subset(scores: Array, needed: Array | None = None) -> Array:
    """The best results, the latest, and an even spread of the others."""
    count, third = len(scores), MAX_RESULTS // 3
    chosen = np.zeros(count, bool) if needed is None else needed & (needed[::-1].cumsum()[::-1] <= third // 2)
    chosen[np.argpartition(scores, third)[:third]] = True
    chosen[-third:] = True
    others = np.flatnonzero(~chosen)
    chosen[others[np.linspace(0, len(others) - 1, MAX_RESULTS - chosen.sum()).astype(int)]] = True
    return np.flatnonzero(chosen)
