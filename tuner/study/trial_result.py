"""What came of one trial."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

from tuner.history import History, Setting
from tuner.history.noise import Expected, expected
from tuner.history.records import Metrics
from tuner.space import Params
from tuner.space.problem import Levels
from tuner.study.job import run_name


@dataclass(frozen=True)
class TrialResult:
    """One trial, at its highest fidelity.

    Attributes:
        number: The same wherever the trial appears.
        params: Its configuration.
        fidelity: The levels that it reached.
        metrics: Averaged over repeats; for a measuring task, their median.
        state: "complete", "stopped", "failed" or "outdated"; "rejected" if a measuring task ruled it out.
        error: Why it failed, with the traceback.
        feasible: Whether it meets every limit; None while one is unmeasured.
        cost: Of all its jobs.
        curve: Its reports, across pauses, as (step, metrics).
        expected: For the best trials, by metric: (mean, low, high) of what training it again would score. The interval
            holds 90%, and is unbounded if no trial was repeated.
    """

    number: int
    params: Params
    fidelity: Levels
    metrics: Metrics
    state: str
    error: str | None
    feasible: bool | None
    cost: float
    run: str | None = field(repr=False)  # the name of its checkpoint
    curve: list[tuple[int, Metrics]] = field(repr=False)
    info: dict[str, Any] = field(repr=False)
    expected: dict[str, Expected] = field(default_factory=dict, repr=False)

    @classmethod
    def of_leaders(cls, numbers: list[int], history: History) -> list[TrialResult]:
        leaders = [history.settings[number] for number in numbers]
        return [replace(cls.of(t, history), expected=each) for t, each in zip(leaders, expected(history, leaders))]

    @classmethod
    def of(cls, setting: Setting, history: History) -> TrialResult:
        problem, highest, metrics = history.problem, history.highest(setting), history.metrics(setting)
        measured = [e for evaluations in setting.measurements.values() for e in evaluations if e.done]
        trainings = [e for e in setting.trainings if e.done]
        if highest is None and (highest := history.last_outdated(setting)):
            state, error, metrics = "outdated", highest.error, history.outdated_metrics(highest)
            trainings = [e for e in setting.outdated if e.task == problem.main]
        elif highest is None:
            state, error = "rejected", next((e.error for e in measured if e.error is not None), None)
        elif highest.stopped_itself:
            state, error = "stopped", None
        else:
            state = "complete" if highest.levels == problem.top else "stopped"
            state, error = state if highest.error is None else "failed", highest.error
        unknown = any(metrics.get(name) is None for name in problem.constraints)
        run = run_name(highest, history) if highest else None
        curve = {step: m for e in trainings if e.curve and run_name(e, history) == run for step, m in e.curve}
        return cls(
            number=setting.index,
            params=dict(setting.params),
            fidelity=history.reached(highest) if highest else {},
            metrics=metrics,
            state=state,
            error=error,
            feasible=False if problem.broken(metrics) else None if unknown else True,
            cost=math.fsum(
                e.cost or 0.0 for e in {*trainings, *measured, *setting.outdated} if e.setting == setting.index
            ),
            run=run,
            curve=sorted(curve.items()),
            info={key: value for e in [*trainings, *measured] for key, value in e.info.items()},
        )
