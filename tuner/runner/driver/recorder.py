"""Between the study and the workers: it writes each job's spec, and stores what the worker sends back."""

import contextlib
import os
import shutil
import uuid
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tuner.errors import MissingMetric, StoreError, UsageError
from tuner.history import Evaluation
from tuner.history.records import STOPPED_ITSELF
from tuner.runner.checkpoints.folders import Checkpoints, Record
from tuner.runner.driver.status import Attempt, Finished, Status
from tuner.runner.messages import Checkpoint, Ended, JobSpec, Reported, Saved
from tuner.study import Job
from tuner.study.job import run_name
from tuner.study.resume import SCORE_NOTE
from tuner.study.saving import MAY_END_EARLY

LOSSES_ALLOWED = 1  # workers lost under one job; if a second goes too, the job is the likely cause
SCRATCH = "tuner-run-"
LEAST_ROOM = 2**20  # bytes; a disk that has less to spare is full


class Recorder:
    def __init__(
        self, status: Status, folder: Path, dumps: Callable[[Any], bytes], timeout: float | None, alone: Collection[str]
    ) -> None:
        self.status, self.study, self.folder = status, status.study, folder
        self._dumps, self._timeout, self._alone = dumps, timeout, alone
        self._losses: Counter[int] = Counter()
        self._specs: dict[int, JobSpec] = {}  # of the running jobs
        self._logs = folder / "logs"
        self.obstacle: str | None = None  # why paused trials can't be continued
        self.has_completed = any(e.levels == self.study.problem.top and not e.error for e in self._trainings())
        for left in folder.glob(f"scratch/{SCRATCH}*"):  # by a driver that was killed
            shutil.rmtree(left, ignore_errors=True)
        self.scratch = folder / "scratch" / (SCRATCH + uuid.uuid4().hex[:8])  # the killed one's may still be in use
        stored = {evaluation.number: evaluation for evaluation in self.study.stored_jobs}
        with self._writing():
            self.scratch.mkdir(parents=True)
            self._logs.mkdir(exist_ok=True)
            self.checkpoints = Checkpoints(
                folder, lambda job: run_name(stored[job], self.study.history) if job in stored else None
            )

    def _trainings(self) -> Iterator[Evaluation]:
        return (evaluation for evaluation in self.study.history.finished if evaluation.task == self.study.problem.main)

    def close(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        with contextlib.suppress(OSError):  # someone else has put files there
            self.scratch.parent.rmdir()

    @property
    def budget(self) -> dict[str, Any]:
        clock = self.status.clock
        trials = min(filter(None, [self.status.trials, self.status.patience_limit]), default=None)
        if clock.limit is None:
            return {"trials": trials}
        left = max(0.0, clock.left)
        return {"trials": trials if left else 0, "time_left": left, "progress": 1 - left / clock.limit}

    def begin(self, attempt: Attempt) -> JobSpec | Finished:
        """The spec for a job, or its end if an earlier attempt was killed between finishing it and saying so."""
        job, problem = attempt.job, self.study.problem
        trains = job.task == problem.main
        # The function always gets the top, so that its schedules stay the same; a lower end is one more check.
        axis = problem.resumable if trains else None
        top = problem.top[axis] if axis else None
        record = self.checkpoints.record(job.run) if trains else None
        if record and record.job == job.number:
            attempt.seconds_before = record.seconds
            for step, metrics in record.reports:
                self.report(attempt, Reported(step, metrics, waits=False))
            if record.outcome:
                return self._tell(attempt, record.outcome, record.seconds)
        # Another job's checkpoint is used only if it is no further than this job's start, so a repeat trains anew.
        usable = record and top and 0 < record.step < top and (record.job == job.number or record.step <= job.start)
        attempt.step = record.step if record and usable else 0
        self._specs[job.number] = JobSpec(
            number=job.setting,
            task=job.task,
            params=self._dumps(dict(job.params)),
            fidelity=(job.fidelity if trains else problem.top) | ({axis: top} if axis else {}),
            metrics=tuple(problem.tasks[job.task]),
            log=self._logs / f"trial-{job.setting}.log",
            scratch=self.scratch / f"{job.number}-{self._losses[job.number]}",
            restore=self.checkpoints.folder / job.run if usable else None,
            files=tuple(record.files) if record and usable else (),
            loop=record.loop if record and usable else None,
            start=attempt.step,
            top=top,
            checks=(*problem.rung_steps, job.fidelity[axis]) if axis else (),
            alone=job.task in self._alone,
            timeout=self._timeout,
            seed=zlib.crc32(f"{self.study.seed} {job.setting} {job.repeat}".encode()) >> 1,  # any library takes 31 bits
            repeat=job.repeat,
            has_completed=self.has_completed,
            on_all_ranks=trains,
        )
        if trains and self.study.notes.get(SCORE_NOTE) == "best":
            (objective,) = problem.objectives.items()
            self._specs[job.number] = replace(
                self._specs[job.number], judged_by=objective, best=self._report_at(attempt)
            )
        return self._specs[job.number]

    def _report_at(self, attempt: Attempt) -> dict[str, Any]:
        """The run's report at the step that the attempt starts from."""
        history, job = self.study.history, attempt.job
        jobs = [e for e in history.settings[job.setting].trainings if run_name(e, history) == job.run]
        return {step: metrics for e in jobs for step, metrics in e.curve}.get(attempt.step, {})

    def report(self, attempt: Attempt, event: Reported) -> bool:
        try:
            go_on = self.study.report(attempt.job, event.step, event.metrics, **self.budget)
        except MissingMetric as error:
            attempt.flaw = self._as_failure(attempt.job, error)
            return False
        attempt.step = event.step
        attempt.reports.append((event.step, event.metrics))
        return go_on

    def save(self, attempt: Attempt, event: Saved) -> None:
        self._publish(attempt, event.checkpoint, attempt.seconds_before + event.seconds)

    def end(self, attempt: Attempt, event: Ended) -> Finished:
        job, spec = attempt.job, self._specs.pop(attempt.job.number)
        if event.disk_full and self._is_full():
            raise StoreError(self._no_room((event.error or "").partition("\n")[0]))
        if event.misused and event.error and not self.has_completed:  # later, it fails one trial only
            raise UsageError(event.error.partition(": ")[2])
        info: dict[str, Any] = event.info | {"worker": attempt.worker}
        with contextlib.suppress(OSError):  # there is none; or, on Windows, a child process still holds it
            if spec.log.stat().st_size:
                info["log"] = spec.log.relative_to(self.folder).as_posix()
            elif all(other.log != spec.log for other in self._specs.values()):
                spec.log.unlink()
        if event.timing:
            info["timing"] = event.timing
        if event.steps and event.complete:
            info["steps"] = event.steps
        if event.may_end_early:
            info[MAY_END_EARLY] = True
        error = STOPPED_ITSELF if event.stopped_itself else event.error
        outcome = {"metrics": event.metrics, "error": error, "complete": event.complete, "info": info}
        outcome["resumable"] = not attempt.reports or bool(error) or event.continues
        seconds = attempt.seconds_before + event.seconds
        if event.checkpoint and job.task == self.study.problem.main:
            self._publish(attempt, event.checkpoint, seconds, outcome)
        if attempt.reports and not event.error and not event.continues:
            self.obstacle = self.obstacle or event.obstacle
        if os.access(spec.scratch, os.F_OK):
            shutil.rmtree(spec.scratch, ignore_errors=True)
        return self._tell(attempt, outcome, seconds)

    def lose(self, attempt: Attempt, reason: str) -> Finished | None:
        """The job's worker has gone. None means that it is to be tried again."""
        self._losses[attempt.job.number] += 1
        if self._losses[attempt.job.number] <= LOSSES_ALLOWED:
            return None
        error = f"Lost: the job's worker went away, and so did the next. {reason}"
        return self.end(attempt, Ended(error=error, seconds=self.status.clock.used - attempt.began))

    def _tell(self, attempt: Attempt, outcome: dict[str, Any], seconds: float) -> Finished:
        job, outcome = attempt.job, outcome | {"error": outcome["error"] or attempt.flaw}
        try:
            self.study.tell(job, cost=seconds, **outcome)
        except MissingMetric as error:
            self.checkpoints.discard(job.run)  # or a resume would tell the same outcome again
            self.study.tell(job, cost=seconds, error=self._as_failure(job, error), info=outcome["info"])
        if self.checkpoints:
            with self._writing():
                self.checkpoints.keep_only(self.study.runs_to_keep())
        told = self.study.history.finished[-1]
        complete = outcome["complete"] and told.error is None
        self.has_completed |= complete and job.task == self.study.problem.main
        levels = self.study.history.reached(told)
        cause = None if told.stopped_itself else told.error
        return Finished(
            job.setting,
            job.number,
            job.task,
            job.params,
            levels,
            told.metrics,
            cause,
            complete,
            seconds,
            attempt.worker,
        )

    def _as_failure(self, job: Job, error: MissingMetric) -> str:
        """Before any job has worked, a missing metric stops the search. Later it fails one trial only."""
        if not any(e.task == job.task and e.error is None for e in self.study.history.finished):
            raise error
        return f"MissingMetric: {error}"

    def _publish(self, attempt: Attempt, saved: Checkpoint, seconds: float, outcome: Any = None) -> None:
        reports = [report for report in attempt.reports if outcome or report[0] <= saved.step]
        record = Record(attempt.job.number, saved.step, seconds, reports, outcome, saved.loop)
        with self._writing():
            self.checkpoints.publish(attempt.job.run, saved.folder, record)

    def _is_full(self) -> bool:
        """Whether it was the store that had no room, and not another disk, such as /dev/shm under a DataLoader."""
        probe = self.scratch / "probe"
        largest = max((path.stat().st_size for path in self.scratch.rglob("*") if path.is_file()), default=0)
        try:
            with open(probe, "wb") as file:
                file.seek(largest)  # past a limit on the size of one file
                file.write(bytes(LEAST_ROOM))
                os.fsync(file.fileno())
        except OSError:
            return True
        finally:
            probe.unlink(missing_ok=True)
        return False

    def _no_room(self, cause: object) -> str:
        return (
            f"Writing to the disk failed ({cause}). The store {self.folder} is intact: "
            "make room, then run again to resume."
        )

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(self._no_room(error)) from error
