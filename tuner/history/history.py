"""Finished and running evaluations, with the indexes that keep a suggestion's cost independent of their number."""

from __future__ import annotations

import contextlib
import math
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterator, Mapping
from operator import attrgetter, itemgetter
from statistics import fmean, median
from typing import Any

import numpy as np

from tuner.history.observations import Observations, Rows
from tuner.history.pareto import nondominated
from tuner.history.records import Evaluation, Metrics, Setting
from tuner.space import Array, Problem
from tuner.space.dimensions import is_number
from tuner.space.problem import Levels

RESUMABLE = "resumable"  # in a job's info


class History:
    """Every index depends only on the order in which evaluations finished, so replaying a store rebuilds it."""

    def __init__(self, problem: Problem, replicates: int = 1, counts_repeats: bool = False) -> None:
        self.problem = problem
        self.replicates = replicates  # full trainings that each fully trained trial is to have
        self._counts_repeats = counts_repeats  # whether a further one counts as a trial, being proposed as one
        self.settings: list[Setting] = []
        self.finished: list[Evaluation] = []
        self.running: dict[int, Evaluation] = {}
        self.outdated: list[Evaluation] = []  # finished, but unknown to the models and never the best
        self.spent = 0.0
        self.trained = 0  # trials that reached training
        self.tried: set[int] = set()  # trials with a job that is not outdated
        self.rejected_in_a_row = 0
        self.can_continue = True  # False once a job has shown that its code's checkpoints don't serve
        self._unresumable = -1  # the latest code version whose checkpoints did not serve
        self.paused: dict[int, Evaluation] = {}  # trial number -> its highest result, below full fidelity
        self.waiting: dict[int, Setting] = {}  # being screened, and not trained yet
        self.unmeasured: dict[int, Setting] = {}  # trained in full, with a side task still to do
        self.unrepeated: dict[int, Setting] = {}  # trained in full, with a replicate still to do
        self.repeated: dict[int, Setting] = {}  # trained in full more than once
        self.completed = 0  # jobs that reached the top of the fidelity axes, if there are any

        axes = len(problem.axes)
        self.rows = Rows(problem.domain.width)
        self.scores = Rows(len(problem.objectives))  # lower is better; NaN unless the trial may be the best
        self.observed = {metric: Observations(axes) for metric in problem.task_of}
        self.outcomes = Observations(0)  # 1 if the job failed
        self.costs = {task: Observations(axes) for task in problem.tasks}  # with the share of the work that was done
        self.failures = 0
        self._complete: list[list[Evaluation]] = []  # by trial
        self._unjudged: dict[int, Setting] | None = None
        self._by_key: dict[str, Setting] = {}
        self._measurements: dict[tuple[str, str], list[Evaluation]] = defaultdict(list)
        self._sharing: dict[int, list[Setting]] = defaultdict(list)  # id of a measurement list -> its trials

    def find(self, params: Mapping[str, Any]) -> Setting | None:
        return self._by_key.get(self.problem.domain.key(params))

    def measurements(self, params: Mapping[str, Any], task: str) -> list[Evaluation]:
        return self._measurements.get((task, self.problem.domain.key(params, self.problem.depends.get(task))), [])

    def add_setting(self, params: Mapping[str, Any]) -> Setting:
        problem, domain = self.problem, self.problem.domain
        row = domain.encode(params)
        setting = Setting(len(self.settings), dict(params), domain.objection(params) is None, row is not None)
        for task in problem.side_tasks:
            shared = self._measurements[task, domain.key(params, problem.depends.get(task))]
            setting.measurements[task] = shared
            self._sharing[id(shared)].append(setting)
        self.settings.append(setting)
        self._complete.append([])
        self._by_key[domain.key(params)] = setting
        self.rows.append(math.nan if row is None else row)
        self.scores.append(math.nan)
        return setting

    def open(self, evaluation: Evaluation) -> None:
        setting = self.settings[evaluation.setting]
        self.running[evaluation.number] = evaluation
        self.tried.add(setting.index)
        if evaluation.task == self.problem.main:
            self.trained += self._counts_as_trial(setting)
            setting.trainings.append(evaluation)
        elif evaluation.task in setting.measurements:
            setting.measurements[evaluation.task].append(evaluation)
        self._judge(setting)

    def withdraw(self, training: Evaluation) -> None:
        setting = self.settings[training.setting]
        del self.running[training.number]
        setting.trainings.remove(training)
        self.trained -= self._counts_as_trial(setting)
        self._judge(setting)
        self.waiting.pop(setting.index, None)

    def _counts_as_trial(self, setting: Setting) -> bool:
        if setting.trainings:
            return self._counts_repeats and len(self.complete(setting)) >= self.replicates
        return not self.last_outdated(setting)

    def add_outdated(self, evaluation: Evaluation) -> None:
        setting = self.settings[evaluation.setting]
        evaluation.done = True
        self.trained += (
            evaluation.task == self.problem.main and not setting.trainings and self._counts_as_trial(setting)
        )
        self.spent += evaluation.cost or 0.0
        self.outdated.append(evaluation)
        setting.outdated.append(evaluation)
        self._judge(setting)

    def close(self, evaluation: Evaluation) -> None:
        problem, setting = self.problem, self.settings[evaluation.setting]
        del self.running[evaluation.number]
        evaluation.done = True
        self.finished.append(evaluation)
        self.spent += evaluation.cost or 0.0
        if not evaluation.info.get(RESUMABLE, True):
            self.can_continue, self._unresumable = False, max(self._unresumable, evaluation.version)
        elif evaluation.curve and evaluation.error is None and evaluation.version > self._unresumable:
            self.can_continue = True
        if evaluation.task not in problem.tasks:  # from a measuring task that has since been dropped
            return
        if setting.modelled:
            self._tabulate(evaluation)
        if evaluation.task == problem.main:
            complete = self.complete(setting)
            if evaluation.error is None and evaluation.levels == problem.top:
                insort(complete, evaluation, key=attrgetter("number"))
                self.completed += bool(problem.axes)
            if len(complete) > 1:
                self.repeated[setting.index] = setting
            self._judge(setting)
        else:
            self.rejected_in_a_row = self.rejected_in_a_row + 1 if self.rules_out([evaluation]) else 0
            for other in self._sharing[id(setting.measurements[evaluation.task])]:
                self._judge(other)

    def _tabulate(self, evaluation: Evaluation) -> None:
        problem, failed = self.problem, evaluation.error is not None
        self.outcomes.add(evaluation.setting, failed)
        self.failures += failed
        if failed:
            return
        for levels, metrics in self.results_of(evaluation):
            log_gaps = problem.log_gaps(levels)
            for metric in problem.tasks[evaluation.task]:
                if is_number(metrics.get(metric)):
                    self.observed[metric].add(evaluation.setting, metrics[metric], log_gaps)
        if evaluation.cost is not None:
            last = evaluation.curve[-1][0] if evaluation.curve else None
            work = self.work(evaluation.levels or problem.top, evaluation.start if evaluation.is_continued else 0, last)
            self.costs[evaluation.task].add(evaluation.setting, evaluation.cost, work)

    def work(self, levels: Levels, start: int, end: int | None = None) -> Array:
        """The log gaps of a job's share of a full training, counting only its steps from `start` to `end`."""
        axis = self.problem.resumable
        return self.problem.log_gaps({**levels, axis: max((end or levels[axis]) - start, 1)} if axis else levels)

    def results_of(self, evaluation: Evaluation) -> Iterator[tuple[Levels, Metrics]]:
        """The results that models learn from: those at the rungs that the job passed, and its last."""
        axis, last = self.problem.resumable, evaluation.step
        if axis and evaluation.curve:
            passed = (point for point in evaluation.curve if point[0] > evaluation.start)
            step = evaluation.start
            for rung in self.problem.rung_steps:
                if step < rung <= last:
                    step, metrics = next(point for point in passed if point[0] >= rung)
                    if step < last or not evaluation.done:
                        yield {**evaluation.target, axis: step}, metrics
        if evaluation.done:
            yield evaluation.levels or self.problem.top, evaluation.metrics

    def passed_both(self, step: int, later: int, most: int) -> list[tuple[Metrics, Metrics]]:
        """The finite results at two rungs of each job, among the `most` latest, that has both.

        A job that ended by its own rule has its last result at every later rung.
        """

        def at(job: Evaluation, rung: int) -> tuple[int, Metrics]:
            reached, metrics = job.curve[min(bisect_left(job.curve, rung, key=itemgetter(0)), len(job.curve) - 1)]
            return reached, {name: value for name, value in metrics.items() if is_number(value)}

        axis = str(self.problem.resumable)
        jobs = [job for job in self.finished[-most:] if job.curve and job.error is None and not job.is_continued]
        pairs = [(at(job, step), at(job, later)) for job in jobs if job.levels[axis] >= later]
        return [(first, second) for (a, first), (b, second) in pairs if a < b]

    # What is known of one trial

    def complete(self, setting: Setting) -> list[Evaluation]:
        """Its finished full trainings, by number. The list is not the caller's to change."""
        return self._complete[setting.index]

    def highest(self, setting: Setting) -> Evaluation | None:
        """The finished training that represents a trial: a complete one, else a failure, else the furthest."""
        done = [e for e in setting.trainings if e.done]
        if len(done) < 2:
            return done[0] if done else None
        decisive = self.complete(setting) or [e for e in done if e.error is not None]
        axis = self.problem.resumable

        def progress(e: Evaluation) -> tuple[list[Any], int]:
            return list(self.problem.plain(e.levels).values()), e.levels[axis] if axis else 0

        return decisive[-1] if decisive else max(done, key=progress)

    def last_outdated(self, setting: Setting) -> Evaluation | None:
        return next((e for e in reversed(setting.outdated) if e.task == self.problem.main), None)

    def outdated_metrics(self, training: Evaluation) -> Metrics:
        """Of an outdated training, with its trial's measurements, old or present."""
        setting = self.settings[training.setting]
        measured = [e for e in setting.outdated if e.task != training.task and e.error is None]
        present = [e for each in setting.measurements.values() for e in each if e.done and e.error is None]
        return training.metrics | _combined(measured, median) | _combined(present, median)

    def reached(self, training: Evaluation) -> Levels:
        """Its levels, with the step at which it really ended. A job that ends by its own rule counts as the top."""
        axis, curve = self.problem.resumable, training.curve
        if axis is None or not training.levels or not (curve or "steps" in training.info):
            return dict(training.levels)
        if "steps" in training.info:
            return {**training.levels, axis: training.info["steps"]}
        stride = curve[-1][0] - (curve[-2][0] if len(curve) > 1 else training.start)
        # A job that reports every 5 steps, last at 25, may well have done all 27.
        next_was_due = curve[-1][0] + max(stride, 1) <= training.levels[axis]
        return {**training.levels, axis: curve[-1][0]} if next_was_due else dict(training.levels)

    def metrics(self, setting: Setting) -> Metrics:
        """Repeated trainings are averaged; repeated measurements, being timings as a rule, give their median."""
        highest = self.highest(setting)
        merged = _combined(self.complete(setting) or ([highest] if highest else []), fmean)
        for evaluations in setting.measurements.values():
            merged |= _combined([e for e in evaluations if e.done and e.error is None], median)
        return merged

    def rules_out(self, measurements: list[Evaluation]) -> bool:
        done = [e for e in measurements if e.done]
        sound = [e for e in done if e.error is None]
        return bool(self.problem.broken(_combined(sound, median)) if sound else done)

    def is_rejected(self, setting: Setting) -> bool:
        return any(map(self.rules_out, setting.measurements.values()))

    def has_failed(self, setting: Setting) -> bool:
        return (highest := self.highest(setting)) is not None and highest.error is not None

    @contextlib.contextmanager
    def in_bulk(self) -> Iterator[None]:
        """Scores and listings are brought up to date once, at the end, and not after each of a trial's replicates."""
        unjudged: dict[int, Setting] = {}
        self._unjudged = unjudged
        try:
            yield
        finally:
            self._unjudged = None
            for setting in unjudged.values():
                self._judge(setting)

    def _judge(self, setting: Setting) -> None:
        problem, index = self.problem, setting.index
        if self._unjudged is not None:
            self._unjudged[index] = self._unjudged.pop(index, setting)
            return
        for listing in (self.paused, self.waiting, self.unmeasured, self.unrepeated):
            listing.pop(index, None)
        self.scores.array[index] = math.nan
        if not setting.inside or self.is_rejected(setting):
            return
        highest = self.highest(setting)
        if not setting.trainings:
            old = self.last_outdated(setting)
            measured = (e.number for each in setting.measurements.values() for e in each if e.setting == index)
            if old is None or max(measured, default=-1) > old.number:  # an outdated trial waits only if measured anew
                self.waiting[index] = setting
        elif highest is None or highest.error is not None:
            return
        elif highest.levels != problem.top:
            if all(e.done for e in setting.trainings):
                self.paused[index] = highest
        elif not all(setting.measurements.values()):
            self.unmeasured[index] = setting
        else:
            sound = all(e.done and e.error is None for e in setting.trainings)
            if self.replicates > 1 and sound and len(self.complete(setting)) < self.replicates:
                self.unrepeated[index] = setting
            metrics = self.metrics(setting)
            if all(is_number(metrics.get(name)) for name in problem.metrics) and not problem.broken(metrics):
                self.scores.array[index] = [sign * metrics[name] for name, sign in problem.objectives.items()]

    def pareto_set(self) -> Array:
        """The trials, feasible by measurement and fully trained, that no other beats; best first."""
        scores = self.scores.array
        if not self.problem.objectives:
            return np.zeros(0, int)
        valid = np.flatnonzero(~np.isnan(scores[:, 0]))
        return valid[nondominated(scores[valid])]


def _combined(evaluations: list[Evaluation], statistic: Any) -> Metrics:
    merged = {name: value for evaluation in evaluations for name, value in evaluation.metrics.items()}
    if len(evaluations) > 1:
        for name in merged:
            if numbers := [e.metrics[name] for e in evaluations if is_number(e.metrics.get(name))]:
                merged[name] = statistic(numbers)
    return merged
