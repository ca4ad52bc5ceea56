"""Measuring a winner again when noise in its timing could have put it on the right side of a limit."""

from collections.abc import Collection

from tuner.runner.driver.status import Finished
from tuner.study import Job, Study

NEAR = 0.2  # of the limit; two timings of a tenth of a second differ by about 10%
MEASUREMENTS = 3  # the fewest whose median outvotes one lucky timing


class Confirmer:
    """Asks for repeats of the best trial's timed tasks."""

    def __init__(self, study: Study, timed_tasks: Collection[str]) -> None:
        self.study = study
        problem = study.problem
        self._limits = {name: c for name, c in problem.constraints.items() if problem.task_of[name] in timed_tasks}
        self.open: dict[int, tuple[str, float]] = {}  # job -> the metric, and its value before

    def next_job(self, finished: Finished | None = None) -> Job | None:
        """Call it after each job. One repeat runs at a time, as its result may change the winner."""
        if finished and finished.job in self.open:
            name, before = self.open.pop(finished.job)
            if finished.metrics.get(name) == before:  # a count, not a timing
                self._limits.pop(name, None)
        if self.open or not self._limits or not (best := self.study.best):
            return None
        setting = self.study.history.settings[best.number]
        for name, limit in self._limits.items():
            task = self.study.problem.task_of[name]
            count = len(setting.measurements.get(task, setting.trainings))
            if -limit.excess(best.metrics[name]) < NEAR * abs(limit.value) and count < MEASUREMENTS:
                job = self.study.repeat(best.number, task)
                self.open[job.number] = name, best.metrics[name]
                return job
        return None
