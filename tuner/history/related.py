"""What an earlier search found, apart from its store and its code."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from tuner.history.history import History
from tuner.history.observations import Observations
from tuner.space import Array, Params, Space
from tuner.space.dimensions import is_number


@dataclass(frozen=True, eq=False)
class RelatedRun:
    """Plain data, which later results of that search don't change. Trials go by their places in `params`."""

    name: str
    dimensions: dict[str, Any]  # as a `Space` describes them; empty for any other domain
    axes: list[str]
    resumable: str | None
    params: list[Params]  # as they are stored
    ranked: list[int]  # the complete trials, best first
    observed: dict[str, Observations]  # of each objective, times the sign that makes lower better
    ruled_out: Array  # the trials that failed, or broke a limit
    costs: Observations

    @classmethod
    def of(cls, name: str, history: History) -> Self:
        problem, settings = history.problem, history.settings
        observed = {metric: history.observed[metric].times(sign) for metric, sign in problem.objectives.items()}
        has_limits = bool(problem.constraints)
        is_out = [history.has_failed(t) or (has_limits and _breaks_limit(history, t.index)) for t in settings]
        metric, sign = next(iter(problem.objectives.items()), ("", 1))
        scores = {t.index: history.metrics(t).get(metric, math.nan) for t in settings if history.complete(t)}
        ranked = sorted((is_out[index], sign * score, index) for index, score in scores.items() if is_number(score))
        return cls(
            name,
            problem.domain.describe()["dimensions"] if isinstance(problem.domain, Space) else {},
            list(problem.axes),
            problem.resumable,
            [problem.domain.dump(trial.params) for trial in settings],
            [index for *_, index in ranked],
            observed,
            np.flatnonzero(is_out),
            history.costs[problem.main][:],
        )

    @classmethod
    def of_outdated(cls, history: History, name: str) -> list[Self]:
        """A run for each version of the code and data that a store has outdated results of."""
        runs: list[Self] = []
        for version in sorted({job.version for job in history.outdated if job.error is None}):
            earlier = History(history.problem)
            for trial in history.settings:
                earlier.add_setting(trial.params)
            with earlier.in_bulk():
                for job in history.outdated:
                    if job.version == version:
                        earlier.open(job := replace(job, done=False))
                        earlier.close(job)
            runs.append(cls.of(f"{name} before change {len(runs) + 1}", earlier))
        return runs


def _breaks_limit(history: History, index: int) -> bool:
    trial = history.settings[index]
    return history.is_rejected(trial) or bool(history.problem.broken(history.metrics(trial)))
