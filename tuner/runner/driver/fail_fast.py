"""Stopping a search whose function has never worked to its end, and showing the user's own error."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from tuner.errors import TunerError
from tuner.runner.driver.status import Finished
from tuner.study import Job, Study
from tuner.study.outcome import flaw

FIRST_FAILURES = 8  # if half of a space fails, 8 failures in a row are chance in one search of 256
FEWEST = 3  # failures suffice at a search's end, or after the last step, where parameters are seldom the cause
GAVE_UP_NOTE = "gave_up"  # the jobs that were blamed on a bug


class AllTrialsFailed(TunerError):
    """Every job of a task that got as far as some point failed there."""


class FailFastGuard:
    """A failure counts as a possible bug until another job gets further; then its parameters may be the cause.

    Jobs count in the order that they started: failures tend to come back sooner than successes.
    """

    def __init__(self, study: Study) -> None:
        self.study = study
        self._passed: dict[str, set[tuple[Any, ...]]] = defaultdict(set)  # by sound jobs, in this call
        self._passed_before: dict[str, set[tuple[Any, ...]]] = defaultdict(set)
        for e in study.history.finished:
            if e.error is None:
                self._passed_before[e.task].add(self._point(e.levels, e.levels == study.problem.top))
        self._suspects: dict[str, dict[int, tuple[Finished, tuple[Any, ...]]]] = defaultdict(dict)
        self._order: dict[int, tuple[int, str]] = {}  # of the running jobs
        self._started = 0

    def _point(self, levels: dict[str, Any], complete: bool) -> tuple[Any, ...]:
        """How far a job got: its plain levels, and its step."""
        problem = self.study.problem
        step = math.inf if complete or problem.resumable not in levels else levels[problem.resumable]
        return (*(problem.plain(levels).values() if levels else ()), step)

    def started(self, job: Job) -> None:
        self._order[job.number] = self._started, job.task
        self._started += 1

    def finished(self, job: Finished, step: int) -> None:
        """`step` is the last that it reported."""
        order, _ = self._order.pop(job.job, (None, None))
        if not job.error:
            self._passed[job.task].add(self._point(job.fidelity, job.complete))
        elif order is not None:
            diverged = flaw(job.metrics, self.study.problem.tasks[job.task]) or job.error.startswith("Diverged")
            point = (*self._point(job.fidelity, False)[:-1], step)
            self._suspects[job.task][order] = job, (0,) * len(point) if diverged else point  # NaN is no late bug
        self._check(job.task, FIRST_FAILURES)

    def check_at_end(self) -> None:
        if self.study.best is None:
            for task in list(self._suspects):
                self._check(task, FEWEST)

    def _check(self, task: str, count: int) -> None:
        # Earlier successes count only once something works in this call too, as the machine may have changed.
        passed = self._passed[task] and self._passed[task] | self._passed_before[task]
        suspects = {order: each for order, each in self._suspects[task].items() if not _is_passed(each[1], passed)}
        self._suspects[task] = suspects
        first_running = min((order for order, other in self._order.values() if other == task), default=math.inf)
        jobs = [suspects[order] for order in sorted(suspects) if order < first_running]
        top = self.study.problem.top.get(self.study.problem.resumable or "")
        late = [
            (job, point) for job, point in jobs if point[-1] == top and not _is_passed(point, self._passed_before[task])
        ]
        if len(late) >= FEWEST:
            self._give_up(task, f"All {len(late)} trials that took their last step failed after it", late[0][0])
        if len(jobs) >= count and passed:
            self._give_up(task, f"{len(jobs)} jobs of the {task!r} task failed, and none has got further", jobs[0][0])
        if len(jobs) >= count:
            self._give_up(task, f"The first {len(jobs)} jobs of the {task!r} task all failed", jobs[0][0])

    def _give_up(self, task: str, what: str, first: Finished) -> None:
        self.study.note(GAVE_UP_NOTE, [job.job for job, _ in self._suspects.pop(task).values()])
        raise AllTrialsFailed(f"{what}. The first had {first.params}, and ended with\n\n{first.error}")


def _is_passed(point: tuple[Any, ...], passed: Iterable[tuple[Any, ...]]) -> bool:
    return any(other[-1] > point[-1] and all(a >= b for a, b in zip(other, point)) for other in passed)
