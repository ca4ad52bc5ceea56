"""Related runs in the terms of the present problem. Each part is worked out when it is first needed."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tuner.config import Config
from tuner.history.related import RelatedRun
from tuner.space import Array, Params, Problem, Space
from tuner.surrogates.agreement import Agreement, earlier_agreement
from tuner.surrogates.cost import CostModel
from tuner.surrogates.related.placing import place, rows_of, within
from tuner.surrogates.related.scores import Scores


class Candidates(NamedTuple):
    """The runs' best trials, their winners first."""

    params: list[Params]  # which may leave some parameters out
    rows: Array
    scores: Array  # candidates x runs, so its diagonal has each run's score for its own winner


class Knowledge:
    """Only a `Space` is modelled. Any other domain gets the runs' `winners`, and has no `runs`."""

    def __init__(self, related: list[RelatedRun], problem: Problem, config: Config) -> None:
        self.problem, self._config, domain = problem, config, problem.domain
        self.runs = []
        self.winners: list[Params] = []
        if isinstance(domain, Space):
            self.space, self.runs = domain, [placed for run in related if (placed := place(run, problem, domain))]
            return
        for run in related:
            restored = (domain.restore(run.params[trial]) for trial in run.ranked)
            self.winners += filter(None, [next((each for each in restored if not domain.objection(each)), None)])

    def __bool__(self) -> bool:
        return bool(self.runs or self.winners)

    # Scores

    @cached_property
    def scores(self) -> Scores:
        return Scores(self.runs, self.space, self._config)

    @cached_property
    def candidates(self) -> Candidates:
        # A runner-up is of use only as a compromise between runs.
        runs = len(self.runs)
        count = max(1, min(runs, self._config.leaders_per_run, self._config.portfolio_candidates // runs))
        leaders = [[within(trial, self.space) for trial in run.leaders(count)] for run in self.runs]
        params = [each[0] for each in leaders] + [trial for each in leaders for trial in each[1:]]
        rows = rows_of(params, self.space)
        return Candidates(params, rows, self.scores(rows))

    def regrets(self, rows: Array | None = None) -> Array:
        """Rows, or the candidates, x runs: the gap to each run's winner. A far better score is only extrapolation."""
        known = self.candidates.scores
        return np.abs((known if rows is None else self.scores(rows)) - known.diagonal())

    # Curves

    @cached_property
    def config(self) -> Config:
        """The method's, with the priors on trust in cheap results moved towards what runs with these axes found."""
        config = self._config
        if not (self.problem.axes and any(run.has_same_axes for run in self.runs)):
            return config
        fits = [gp for at, gp in self.scores.fits.items() if self.runs[at].has_same_axes and gp.points.log_gaps.any()]
        votes = Counter(gp.covariance.trust for gp in fits if not gp.points.log_gaps.any(1).all())
        return replace(
            config,
            unrelated_odds=(config.unrelated_odds + votes[0]) / (1 + votes[1]),
            reversed_odds=(config.reversed_odds + votes[-1]) / (1 + votes[1]),
        )

    @cached_property
    def agreement(self) -> dict[int, Agreement]:
        """For each rung that is in doubt, what the runs' curves say of it."""
        curves = [(run.results, run.run.axes.index(run.run.resumable)) for run in self.runs if run.run.resumable]
        return earlier_agreement(curves, self.problem, self._config)

    # Costs

    @cached_property
    def cost_weights(self) -> Array | None:
        """The mean of those of the runs' cost models. Those on fidelities come only from runs with the same axes."""
        width, parameters, fidelities = len(self.space.feature_owner), [], []
        for run in self.runs:
            costs = run.run.costs[-self._config.max_observations :]
            costs = costs[np.array([run.trials[trial] is not None for trial in costs.trials], bool)]
            if len(costs) > self._config.first_design:
                model = CostModel(self.space, run.rows[costs.trials], costs.log_gaps, costs.values, self._config)
                parameters.append(model.weights[:width])
                fidelities += [model.weights[width + 1 :]] if run.has_same_axes else []
        if not parameters:
            return None
        of_axes = np.mean(fidelities, axis=0) if fidelities else np.zeros(2 * len(self.problem.axes))
        return np.concatenate([np.mean(parameters, axis=0), [0.0], of_axes])
