"""A piece of work as its caller sees it."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass

from tuner.history import Evaluation, History
from tuner.space import Params
from tuner.space.problem import Levels


@dataclass(frozen=True, eq=False)
class Job:
    """One stretch of work on a trial, from `Study.ask`. Do it, and give its result to `Study.tell`.

    On a resumable axis, run from step `start` to at most `fidelity[axis]`, which may be below the axis's top.
    `Study.report` answers False only on a failure, on reaching such a lower end, or at the first report at or past
    one of `problem.rung_steps`.

    Attributes:
        number: Of this job, unique in the study.
        params: The trial's configuration, without inactive parameters.
        fidelity: The level to reach on each axis; empty for a measuring task.
        task: Which of the study's tasks to do; "train" unless it names others.
        start: The step of the checkpoint to go on from, or 0 to start afresh.
        setting: The number of its trial.
        run: A name for its checkpoint: the same for jobs that can continue each other, and safe as a file name.
        repeat: How many full trainings its trial has had before.
    """

    number: int
    params: Params
    fidelity: Levels
    task: str
    start: int
    setting: int
    run: str
    repeat: int = 0

    @classmethod
    def of(cls, evaluation: Evaluation, history: History) -> Job:
        e, params = evaluation, history.settings[evaluation.setting].params
        run = run_name(e, history)
        return cls(e.number, dict(params), dict(e.target), e.task, e.start, e.setting, run, _repeat(e, history))


def _repeat(evaluation: Evaluation, history: History) -> int:
    problem, setting = history.problem, history.settings[evaluation.setting]
    trainings = setting.outdated if evaluation in setting.outdated else history.complete(setting)
    if trainings is not setting.outdated and all(
        e.version == evaluation.version for e in trainings[:1] + trainings[-1:]
    ):
        return bisect_left(trainings, evaluation.number, key=lambda e: e.number)
    complete = (e for e in trainings if e.task == problem.main and e.error is None and e.levels == problem.top)
    return sum(e.done and e.number < evaluation.number and e.version == evaluation.version for e in complete)


def run_name(evaluation: Evaluation, history: History) -> str:
    problem, setting = history.problem, history.settings[evaluation.setting]
    if evaluation.task != problem.main:
        return f"{setting.index}-measure"
    plain = problem.plain(evaluation.target)
    repeat = _repeat(evaluation, history)
    parts = [setting.index, *(plain[name] for name in sorted(plain)), *([f"repeat{repeat}"] if repeat else [])]
    return "-".join(map(str, parts)) + (f"-version{evaluation.version}" if evaluation.version else "")
