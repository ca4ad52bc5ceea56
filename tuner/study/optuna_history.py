"""An Optuna study's finished trials as a history, for `related=`. It needs no import of Optuna."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from tuner.history import Evaluation, History
from tuner.space import AtMost, Choice, Dimension, Fidelity, Float, Int, Problem, Space
from tuner.space.recorded import RecordedDomain

AXIS, EXCESS = "optuna step", "optuna excess"


def history_of(study: Any) -> History:
    """Reports make a resumable axis, whose top is the last step of any trial."""
    trials = [trial for trial in study.get_trials(deepcopy=False) if trial.state.is_finished() and trial.params]
    names = study.metric_names or [f"objective {place}" for place in range(len(study.directions))]
    steps = [step for trial in trials for step in trial.intermediate_values]
    offset = 1 if 0 in steps else 0  # scripts count from 0 or from 1
    top = max(steps, default=0) + offset
    problem = Problem(
        Space(dimensions) if (dimensions := _dimensions(trials)) else RecordedDomain({"names": []}),
        [name for name, way in zip(names, study.directions) if way.name == "MINIMIZE"],
        [name for name, way in zip(names, study.directions) if way.name == "MAXIMIZE"],
        {AXIS: Fidelity(1, top, resumable=True)} if top > 1 else None,
        {EXCESS: AtMost(0)},
    )
    history = History(problem)
    for trial in trials:
        reports = sorted(trial.intermediate_values.items()) if problem.axes else []
        setting = history.find(trial.params) or history.add_setting(trial.params)
        job = Evaluation(trial.number, setting.index, problem.main, problem.top, levels=problem.top)
        job.curve = [(step + offset, {names[0]: value}) for step, value in reports]
        job.cost = trial.duration.total_seconds() if trial.duration else None
        if trial.state.name == "COMPLETE":
            job.metrics = dict(zip(names, trial.values))
        elif trial.state.name == "PRUNED" and job.curve:
            job.levels, job.metrics = {AXIS: job.step}, dict(job.curve[-1][1])
        if not (job.metrics and all(map(math.isfinite, job.metrics.values()))):
            job.error = "it gave no score"
        job.metrics[EXCESS] = max(trial.constraints.values(), default=0.0)
        history.open(job)
        history.close(job)
    return history


def _dimensions(trials: Iterable[Any]) -> dict[str, Dimension]:
    """A range may differ from trial to trial. The first serves, since values past its bounds still have a place."""
    dimensions: dict[str, Dimension] = {}
    for trial in trials:
        for name, given in trial.distributions.items():
            if name in dimensions:
                continue
            if hasattr(given, "choices"):
                dimensions[name] = Choice(dict.fromkeys(given.choices))
            else:
                dimensions[name] = (Int if isinstance(given.low, int) else Float)(given.low, given.high, log=given.log)
    return dimensions
