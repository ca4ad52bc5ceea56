"""Stopping a search whose function has never worked, and showing the user's own error."""

from collections import defaultdict

from tuner.errors import TunerError
from tuner.runner.status import Finished
from tuner.study import Job, Study

FIRST_FAILURES = 8  # where half of a space fails, one search in 256 begins this badly
FEWEST_AT_END = 3  # a shorter search than that, all failed, is a mistake too; one or two failures prove nothing
GAVE_UP_NOTE = "gave_up"


class AllTrialsFailed(TunerError):
    """The first several jobs of a task all failed."""


class Outset:
    """Jobs count in the order that they started: failures tend to come back sooner than successes."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.worked = {evaluation.task for evaluation in study.history.finished if evaluation.error is None}
        self._first: dict[str, dict[int, Finished | None]] = defaultdict(dict)

    def started(self, job: Job) -> None:
        if job.task not in self.worked and len(self._first[job.task]) < FIRST_FAILURES:
            self._first[job.task][job.number] = None

    def finished(self, job: Finished) -> None:
        if job.task in self.worked:
            return
        if not job.error:
            self.worked.add(job.task)
            self._first.pop(job.task, None)
        elif job.number in self._first[job.task]:
            self._first[job.task][job.number] = job
            self._check(job.task, FIRST_FAILURES)

    def check_at_end(self) -> None:
        for task in list(self._first):
            self._check(task, FEWEST_AT_END)

    def _check(self, task: str, count: int) -> None:
        jobs = [job for job in self._first[task].values() if job]
        if len(jobs) >= count and len(jobs) == len(self._first[task]):
            del self._first[task]
            self.study.note(GAVE_UP_NOTE, True)
            raise AllTrialsFailed(
                f"The first {len(jobs)} jobs of the {task!r} task all failed. "
                f"The first had {jobs[0].params}, and ended with\n\n{jobs[0].error}"
            )
