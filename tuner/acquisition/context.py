"""All that a method may look at when it decides."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tuner.history import Evaluation, Setting
from tuner.space import Array, Params, Score, Search
from tuner.space.domain import Admit
from tuner.space.problem import Levels
from tuner.space.rungs import Rungs
from tuner.surrogates.models import Models

REFINE_ROUNDS = 3  # of hill climbing, after the domain's own search


class Suggestion(NamedTuple):
    params: Params
    task: str
    fidelity: Levels  # empty for a side task


@dataclass
class Context:
    """It lasts for one decision."""

    models: Models
    rungs: Rungs
    seed: int
    number: int  # of the job being chosen or judged
    judged: Evaluation | None = None  # the running job whose future is being decided
    task: str | None = None  # the only task that the free resource can do
    fixed: Mapping[str, Any] = field(default_factory=dict)
    may_wait: bool = False  # whether the caller can take "nothing yet" for an answer
    pause: bool = True  # whether a stopped trial can go on from where it was
    promote: bool = True  # whether a stopped trial may be suggested again
    repeats: bool = False  # whether a complete trial may be proposed as if it were new
    repeats_leaders: bool = False  # whether the end of the budget may go on that
    weigh_cost: bool = False
    budget: float | None = None
    trials: int | None = None
    time_left: float | None = None
    time_used: float | None = None  # as a share
    must_guess: bool = False  # whether there is no time left to consult a model
    informed: bool = False  # whether the initial design is done
    revisits: bool = False  # whether a paused trial may be proposed as if it were new
    best_new: Any = None  # `look_ahead.best_new`, once it has been worked out

    def __post_init__(self) -> None:
        self.history, self.problem = self.models.history, self.models.problem
        self.state, self.config = self.models.state, self.models.config

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.number])

    @property
    def may_start(self) -> bool:
        """Whether another trial may reach training."""
        return self.trials is None or self.history.trained < self.trials

    def job(self, params: Params, task: str | None = None) -> Suggestion:
        """At full fidelity; by default a training."""
        trains = task in (None, self.problem.main)
        return Suggestion(params, task or self.problem.main, dict(self.problem.top) if trains else {})

    def matches(self, params: Mapping[str, Any]) -> bool:
        """Whether a configuration has the values that the caller fixed."""
        key, names = self.problem.domain.key, [name for name in self.fixed if name in params]
        return not names or key(params, names) == key(self.fixed, names)

    def admit(self, params: Params) -> bool:
        """Whether a configuration is worth starting: not tried, and not ruled out by a measurement that it shares."""
        history = self.history
        if (trial := history.find(params)) and not self._may_train_again(trial):
            return self.revisits and self.task in (None, self.problem.main) and trial.index in history.paused
        known = {task: history.measurements(params, task) for task in self.problem.side_tasks}
        return not (known.get(self.task or "") or any(map(history.rules_out, known.values())))

    def _may_train_again(self, trial: Setting) -> bool:
        if (trial.outdated or trial.abandoned) and not trial.trainings:
            return trial.index not in self.history.waiting
        return bool(self.repeats and self.history.complete(trial) and all(e.done for e in trial.trainings))

    def may_promote(self, trial: int) -> bool:
        """Whether it is paused, and has not lost a checkpoint that it would have gone on from."""
        job, retained = self.history.paused.get(trial), self.state.retained
        if job is None or retained is None or not self.pause:
            return job is not None
        return trial in retained or not self.rungs.continues(job.levels, self.rungs.top)

    def seeds(self) -> Array:
        """Rows of the trials with the best results, to start a search from."""
        (metric, sign), most = next(iter(self.problem.objectives.items())), self.config.seeds
        observed = self.history.observed[metric]
        best = observed.trials[np.argsort(sign * observed.values, kind="stable")[:most]]
        return self.history.rows.array[
            list(dict.fromkeys([*self.history.pareto_set()[:most].tolist(), *best.tolist()]))
        ]

    def search(self, admit: Admit | None = None) -> Search:
        return Search(self.rng, admit or self.admit, self.fixed, self.config)

    def maximize(
        self,
        score: Score,
        admit: Admit | None = None,
        seeds: Array | None = None,
        rounds: int = REFINE_ROUNDS,
        effort: float = 1.0,
    ) -> Params | None:
        """The admitted configuration of highest score. `effort` scales the size of the search."""
        domain, search = self.problem.domain, self.search(admit)._replace(effort=effort)
        found = domain.maximize(score, self.seeds() if seeds is None else seeds, search)
        return found and domain.refine(score, found, rounds, search)
