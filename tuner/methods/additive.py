"""Add-GP-UCB (Kandasamy, Schneider and Póczos, 2015): many parameters, as a sum of functions of a few each."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from tuner.methods.acquisitions import log_hinge
from tuner.methods.modelled import MAX_PARAMETERS, Modelled, believing, objective
from tuner.models import GP
from tuner.models.additive import AdditiveKernel, Groups, learn_groups, predict_groups
from tuner.policy import Context, History
from tuner.policy.beliefs import Beliefs, Memory
from tuner.policy.feasibility import limits, log_feasible
from tuner.policy.refine import peak
from tuner.space import Array, Params, Problem, Score, Space
from tuner.space.dimensions import is_number

CANDIDATES, REACHES = 32, (0.2, 0.07, 0.02)  # rows in a round of the search, and the steps of its local rounds
REGROUP_GROWTH = 1.15  # groups are sought again when the results have grown by this factor


def families(space: Space) -> Groups:
    """Columns that conditions tie together. They can't be chosen apart, so they share a group."""
    tied = np.eye(space.width)
    for name, dimension in space.dimensions.items():
        tied[space.column[name], [space.column[parent] for parent in dimension.when]] = 1
    count, family = connected_components(tied, directed=False)
    return [np.flatnonzero(family == k).tolist() for k in range(count)]


def join_best(rows: Array, values: Array, groups: Groups) -> Array:
    """One row that has each group's columns from the row where that group scores highest."""
    joined = rows[0].copy()
    for group, best in zip(groups, values.argmax(1)):
        joined[group] = rows[best, group]
    return joined


@dataclass(frozen=True, kw_only=True)
class AddUCB(Modelled):
    """Each group's confidence bound is maximised on its own, so the search grows with the groups' size alone."""

    groups: Sequence[Sequence[str]] | None = None  # names that interact; a name left out is a group. None: learn
    group_size: int = 4  # the most parameters in a learned group
    beta: float | None = None  # by default 0.2 * the group's size * log(2 * results)

    def check(self, problem: Problem) -> None:
        super().check(problem)
        space = self.require_space(problem, "separate parameters")
        self.require_count("group_size", 1, MAX_PARAMETERS)
        self.require("mcmc", not self.mcmc, "0")
        self.require("beta", self.beta is None or (is_number(self.beta) and self.beta >= 0), "a number, 0 or more")
        if self.groups is not None:
            lists = isinstance(self.groups, list | tuple) and all(
                isinstance(g, list | tuple) and g for g in self.groups
            )
            self.require("groups", lists, "a list of lists of parameter names")
            names = [name for group in self.groups for name in group]
            for name in names:
                if name not in space.names or names.count(name) > 1:
                    self.refuse(
                        f"{name!r} in groups= is {'named twice' if name in space.names else 'not in the space'}"
                    )
            groups = [set(group) for group in self._groups(space, {})]
            for family in families(space):
                if not any(group.issuperset(family) for group in groups):
                    self.refuse(
                        f"conditions tie {[space.names[k] for k in family]} together, so they must share a group"
                    )

    def _groups(self, space: Space, memory: Memory) -> Groups:
        if self.groups is None:
            return memory["groups"]["columns"] if "groups" in memory else families(space)
        given = [sorted(space.column[name] for name in group) for group in self.groups]
        taken = {column for group in given for column in group}
        return given + [rest for family in families(space) if (rest := [k for k in family if k not in taken])]

    def design_size(self, problem: Problem) -> int:
        return self.first_design or max(super().design_size(problem), min(problem.domain.width, 10))

    def make_beliefs(self, history: History, memory: Memory) -> Beliefs:
        space = self.require_space(history.problem, "separate parameters")
        return Beliefs(history, lambda: AdditiveKernel(space, self._groups(space, memory), self.kernel), memory)

    def _current(self, context: Context) -> Beliefs:
        """The study's own models hold the groups that it was opened with."""
        if self.groups is not None:
            return context.beliefs
        beliefs = self.make_beliefs(context.history, context.beliefs.memory)
        beliefs.may_refit = context.beliefs.may_refit
        return beliefs

    def choose(self, context: Context) -> Params | None:
        space, beliefs = self.require_space(context.problem, "separate parameters"), self._current(context)
        count, memory = len(beliefs.table(*context.problem.objectives)), beliefs.memory
        if (
            self.groups is None
            and beliefs.may_refit
            and count >= REGROUP_GROWTH * memory.get("groups", {}).get("count", 0)
        ):
            gp = objective(beliefs).gp
            found = learn_groups(gp, _kernel(gp), families(space), self.group_size, context.rng)
            memory["groups"] = {"count": count, "columns": found}
            beliefs = self._current(context)
        gp = believing(objective(beliefs).gp, context)
        kernel = _kernel(gp)
        betas = [0.2 * len(g) * math.log(2 * count) if self.beta is None else self.beta for g in kernel.groups]

        def bounds(rows: Array) -> Array:
            mean, sd = predict_groups(gp, kernel, rows)
            return np.sqrt(betas)[:, None] * sd - mean

        row = _search(context, space, kernel.groups, bounds)
        params = space.decode(row)
        params |= {name: value for name, value in context.fixed.items() if name in params}
        if not limits(beliefs) and space.allows(params) and context.admit(params):
            return params
        # Limits, failures and settings already tried don't split by group, so the whole is searched from there.
        feasible, seeds = log_feasible(beliefs), np.vstack([row, context.seeds()])
        to_beat = bounds(seeds[1:]).sum(0).min()
        return peak(
            context, lambda rows: log_hinge(bounds(rows).sum(0) - to_beat) + feasible(rows), seeds=seeds, rounds=0
        )


def _kernel(gp: GP) -> AdditiveKernel:
    assert isinstance(gp.covariance.kernel, AdditiveKernel)
    return gp.covariance.kernel


def _search(context: Context, space: Space, groups: Groups, bounds: Score) -> Array:
    """One row tries a new value for every group at once, since no group's bound depends on another's."""
    rng, fixed = context.rng, context.fixed
    seeds = context.seeds()
    uniform = space.sample(rng, CANDIDATES * min(max(map(len, groups)), 8), fixed)
    rows = np.vstack([uniform, _filled(space, seeds, rng, fixed)])
    for reach in REACHES:
        best = join_best(rows, bounds(rows), groups)
        steps = rng.standard_normal((CANDIDATES, space.width)) * np.maximum(reach, 0.5 / space.counts)
        steps[:, space.categorical] = np.where(rng.random((CANDIDATES, space.categorical.sum())) < reach, np.nan, 0)
        rows = np.vstack([best, _filled(space, best + steps, rng, fixed)])
    return join_best(rows, bounds(rows), groups)


def _filled(space: Space, rows: Array, rng: np.random.Generator, fixed: Mapping[str, Any]) -> Array:
    """Legal rows, with random values for those that are missing."""
    random = rng.random(rows.shape) * np.where(space.categorical, space.counts, 1.0)
    return space.snap(np.where(np.isnan(rows), random, rows), fixed)
