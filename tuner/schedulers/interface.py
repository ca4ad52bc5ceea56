"""What the engine needs of a scheduler."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import ClassVar

from tuner.acquisition import Context, Suggestion
from tuner.config import Config
from tuner.history import Evaluation, History, State
from tuner.space import Params, Problem
from tuner.space.problem import Levels
from tuner.space.rungs import Rungs


@dataclass(frozen=True)
class Scheduler:
    """Trains every trial in full. A subclass chooses fidelities, stops jobs and takes trials up again."""

    revisits: ClassVar[bool] = False  # whether the acquisition may propose a paused trial, for a higher fidelity

    def rungs(self, problem: Problem, first_step: int) -> Rungs:
        """`first_step` is the lowest on the resumable axis whose results the models believe."""
        return Rungs(problem, top_only=True)

    def consider(self, context: Context, params: Params) -> None:
        """Called with each proposal of an acquisition that has no view on rungs."""

    def has_time_for(self, context: Context, params: Params) -> bool:
        """Whether a new trial is worth starting, for a caller who can end the search instead."""
        return True

    def fidelity(self, context: Context, params: Params) -> Levels:
        """The target of a trial's first training."""
        return dict(context.problem.top)

    def promote(self, context: Context, last_resort: bool) -> Suggestion | None:
        """A paused trial to take further. `last_resort` says that no new one can start instead."""
        return None

    def repeat(self, context: Context) -> Suggestion | None:
        """A complete trial to train again, for a surer winner. It is asked before each new trial, and at the end."""
        return None

    def finalists(self, history: History, state: State, config: Config) -> list[int]:
        """Called after each result: the complete trials that keep their checkpoints, as a repeat may make them best."""
        return []

    def keep_going(self, context: Context, job: Evaluation) -> bool:
        """Asked at each of `problem.rung_steps` that a job passes. `context.state` is a copy."""
        return True

    def retain(self, history: History, state: State, config: Config) -> None:
        """Called after each result: which paused trials keep their checkpoints. A lost one never comes back."""
        problem, by_rung, kept = history.problem, defaultdict(list), []
        fresh = {job.setting for job in history.finished[state.retained_after :]}
        for index in sorted(history.paused if state.retained is None else fresh.union(state.retained)):
            if (job := history.paused.get(index)) and problem.plain(job.levels) == problem.plain(problem.top):
                by_rung[sum(step <= job.step for step in problem.rung_steps)].append(job)
        for jobs in by_rung.values():
            for metric, sign in problem.objectives.items():
                scored = [job for job in jobs if metric in job.metrics]
                scored.sort(key=lambda job: (bool(problem.broken(job.metrics)), sign * job.metrics[metric]))
                kept += scored[: config.kept_per_rung]
        state.retained, state.retained_after = sorted({job.setting for job in kept}), len(history.finished)
