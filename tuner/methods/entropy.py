"""Predictive entropy search, with constraints (PESC) or without (PES)."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tuner.methods import decoupling
from tuner.methods.incumbent import first_feasible
from tuner.methods.information import Function, Information, closest_rivals
from tuner.methods.modelled import Modelled, believing, objective
from tuner.methods.thompson import INFEASIBLE, drawn_score
from tuner.policy import Context, Suggestion
from tuner.policy.beliefs import Beliefs
from tuner.policy.feasibility import limits, log_feasible
from tuner.policy.refine import ROUNDS, peak
from tuner.space import Array, Params, Problem
from tuner.space.dimensions import is_number

MAX_OPTIMA = 200  # memory grows with optima x limits x candidates


@dataclass(frozen=True, kw_only=True)
class PES(Modelled):
    """Asks for the result that says most about where the best feasible setting is. Every setting gets every task."""

    optima: int = 10  # sampled locations of that setting, shared out among the samples of `mcmc`

    def check(self, problem: Problem) -> None:
        super().check(problem)
        self.require_count("optima", 1, MAX_OPTIMA)

    def choose(self, context: Context) -> Params | None:
        worth = self.scorer(context, by_task=False)
        return peak(
            context, lambda rows: np.sum(list(worth(rows).values()), 0), rounds=ROUNDS * context.beliefs.may_refit
        )

    def scorer(self, context: Context, by_task: bool) -> decoupling.Worth:
        """What a result of each metric is worth, allowing for the chance that its job fails."""
        problem, memory = context.problem, context.beliefs.memory
        names = [*problem.objectives, *(name for name in problem.constraints if context.beliefs.of(name))]
        worlds = self.worlds(context)
        earlier = None if context.beliefs.may_refit else memory.get("entropy")
        parts, kept = [], []
        for index, beliefs in enumerate(worlds):
            limited = limits(beliefs)
            functions = [Function(objective(beliefs).gp), *(Function(b.gp, b.limit or 0.0, -s) for b, s in limited)]
            for k, name in enumerate(names):
                task = problem.task_of[name] if by_task else None
                functions[k] = functions[k]._replace(gp=believing(functions[k].gp, context, task))
            shape = [len(worlds), len(functions), len(problem.constraints), repr(dict(context.fixed))]
            if earlier and earlier[0]["shape"] == shape and earlier[index]["optima"]:
                state = earlier[index]
            else:
                state = {"shape": shape, **self._sample(context, beliefs, functions, -(-self.optima // len(worlds)))}
            if state["optima"]:
                optima = np.array([problem.domain.encode(problem.domain.restore(p)) for p in state["optima"]])
                sites = np.array(state["sites"]) if "sites" in state else None
                parts.append(Information(functions, context.history.rows.array[state["anchors"]], optima, sites))
                state["sites"] = parts[-1].sites.tolist()
            kept.append(state)
        if np.isfinite(self.gamma):
            memory["entropy"] = kept
        succeeds = log_feasible(context.beliefs, ())

        search = first_feasible(context, log_feasible(context.beliefs))

        def worth(rows: Array) -> dict[str, Array]:
            if not parts:  # no drawn world has a feasible setting
                chance = 1 / (1 - search(rows))
                return {name: chance * (1.0 if name in problem.constraints else 1e-9) for name in names}
            gains = sum(part.gains(rows).sum(0) for part in parts) * np.exp(succeeds(rows)) / self.optima
            terms = dict.fromkeys(names, np.zeros(len(rows)))
            for name, gain in zip(names, gains):  # a metric may be the objective and have a limit too
                terms[name] = terms[name] + gain
            return terms

        return worth

    def _sample(self, context: Context, beliefs: Beliefs, functions: list[Function], count: int) -> dict[str, Any]:
        """The constrained minimisers of drawn functions, and the tried settings that they must beat."""
        domain, belief, seeds = context.problem.domain, objective(beliefs), context.seeds()
        found: list[Params] = []
        rows: list[Array] = []
        for attempt in range(2 * count):
            if len(found) == count or (attempt == count and not found):
                break
            score = drawn_score(belief.gp, limits(beliefs), context.rng, quick=True)
            if params := peak(context, score, lambda _: True, seeds, rounds=2):
                row = np.asarray(domain.encode(params))
                if score(row[None])[0] > INFEASIBLE:
                    found.append(domain.dump(params))
                    rows.append(row)
        if not found:
            return {"optima": []}
        tried = np.unique(belief.settings)
        anchors = tried[closest_rivals(functions, context.history.rows.array[tried], np.array(rows))]
        return {"optima": found, "anchors": anchors.tolist()}


@dataclass(frozen=True, kw_only=True)
class PESC(PES):
    """With several tasks, each job is one task on a setting of its own, chosen by information for its cost."""

    costs: Mapping[str, float] | None = None  # of each task; by default learned if the run has a budget, else equal

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if self.costs is not None:
            complete = isinstance(self.costs, Mapping) and set(self.costs) == set(problem.tasks)
            holds = complete and all(is_number(cost) and cost >= 0 for cost in self.costs.values())
            self.require("costs", holds, f"a mapping from each of {list(problem.tasks)} to a number, 0 or more")

    def suggest(self, context: Context) -> Suggestion | None:
        problem = context.problem
        modelled = all(len(context.beliefs.table(name)) for name in problem.metrics)
        if not (problem.side_tasks and modelled and self.is_informed(context)):
            return super().suggest(context)
        return decoupling.suggest(context, lambda: self.scorer(context, by_task=True), self.costs)
