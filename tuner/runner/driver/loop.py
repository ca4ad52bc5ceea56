"""The loop that keeps workers busy with a study's jobs."""

import contextlib
import math
import tempfile
from collections import deque
from collections.abc import Callable, Collection, Iterable
from numbers import Integral
from pathlib import Path
from typing import Any

from tuner.errors import StoreError, TunerError
from tuner.runner.capture.serializer import Functions, Serializer
from tuner.runner.clock import Clock, Duration, format_duration, parse_duration
from tuner.runner.driver import steering
from tuner.runner.driver.confirm import Confirmer
from tuner.runner.driver.fail_fast import FailFastGuard
from tuner.runner.driver.interrupts import Interrupted, Interrupts
from tuner.runner.driver.progress import display_for
from tuner.runner.driver.recorder import Recorder
from tuner.runner.driver.status import Attempt, Finished, Status
from tuner.runner.fingerprint.files import Watch
from tuner.runner.messages import Ended, Event, Gone, JobSpec, Reported, Saved
from tuner.runner.trial import unwrapped
from tuner.runner.workers import serving
from tuner.runner.workers.pool import Handle
from tuner.runner.workers.pools import WorkerGroup, WorkerPools, WorkersArgument
from tuner.study import Job, Result, Study

Callback = Callable[[Status], object]
TICK = 0.2  # seconds between looks at the clock while nothing happens
NOTE_EVERY = 5.0  # seconds between notes of the time used, so a kill loses at most this much of it
CONFIRM_GRACE = 2.0  # seconds past the time limit for timing a last-minute winner again
NO_WORKER_NOTICE = 30.0  # seconds with no worker, longer than importing torch takes, before we say so
TIME_NOTE = "seconds_used"


def drive(study: Study, functions: Functions, **options: Any) -> Result:
    """Run a study's jobs in worker processes, and return its result.

    Args:
        study: An open `Study`. Without a store, checkpoints and logs go to a temporary folder.
        functions: A callable for each task, as in `{"train": function}`. It gets the parameters and fidelities that it
            names (all, with `**kwargs`), and `trial` if it names that.
        **options: `trials`, `time`, `workers`, `devices_per_trial`, `timeout`, `patience`, `synchronous`, `progress`
            and `callbacks`, as for `Tuned.run`; and `alone`, the tasks that need their device to themselves, by default
            all but the training.
    """
    return Driver(functions, **options).run(study)


class Driver:
    """`drive` in two steps. Making one checks the options and pickles the functions, before any store is touched."""

    def __init__(
        self,
        functions: Functions,
        *,
        trials: int | None = None,
        time: Duration = None,
        workers: WorkersArgument = None,
        timeout: Duration = None,
        patience: int | None = None,
        devices_per_trial: int = 1,
        synchronous: bool = False,
        progress: bool | str = True,
        callbacks: Iterable[Callback] | Callback = (),
        alone: Collection[str] | None = None,
    ) -> None:
        if serving.loading:
            raise TunerError(
                "A worker imported a module that starts a search as it is imported. "
                'Put the call of run under `if __name__ == "__main__":`.'
            )
        for name, count in (("trials", trials), ("patience", patience), ("devices_per_trial", devices_per_trial)):
            if count is not None and (not isinstance(count, Integral) or isinstance(count, bool) or count < 1):
                raise ValueError(f"{name} must be a whole number of at least 1, not {count!r}")
        self.trials, self.patience, self.time = trials, patience, parse_duration(time)
        self.reserve = 0.0  # seconds of `time` that the caller keeps for work of its own after the search
        self.timeout = parse_duration(timeout, "timeout")
        self.synchronous, self.alone, self.tasks = synchronous, alone, list(functions)
        self.callbacks = [callbacks] if callable(callbacks) else list(callbacks)
        if not all(map(callable, self.callbacks)):
            raise TypeError(f"callbacks must be functions, not {callbacks!r}")
        self.display = display_for(progress)
        self.pools = WorkerPools(workers, self.tasks, devices_per_trial)
        self.serializer = Serializer(functions)

    def run(self, study: Study) -> Result:
        if set(self.tasks) != set(study.problem.tasks):
            raise ValueError(f"the study has the tasks {list(study.problem.tasks)}, but functions has {self.tasks}")
        with contextlib.ExitStack() as stack:
            folder = Path(study.folder or stack.enter_context(tempfile.TemporaryDirectory())).absolute()
            _Search(self, study, folder).run()
        return study.result()


def _is_true(answer: Any) -> bool:
    """Python's, NumPy's or torch's True, and no other truthy value: a callback may end in `file.write(...)`."""
    return unwrapped(answer) is True


class _Search:
    def __init__(self, driver: Driver, study: Study, folder: Path) -> None:
        self.driver, self.study, self.pools, self.display = driver, study, driver.pools, driver.display
        self.clock = Clock(driver.time and driver.time - driver.reserve, study.notes.get(TIME_NOTE, 0.0))
        self.status = Status(study, self.clock, driver.trials, resumed=study.trained > 0)
        self.running = self.status.running
        alone = study.problem.side_tasks if driver.alone is None else driver.alone
        self.recorder = Recorder(self.status, folder, driver.serializer.dumps, driver.timeout, alone)
        self.confirmer, self.guard, self.interrupts = Confirmer(study, alone), FailFastGuard(study), Interrupts()
        self.files, self.patience = Watch(study), steering.Patience(study, driver.patience)
        self.status.patience_limit, self.was_in_touch = self.patience.limit, -math.inf
        self.overtime_ends = self.clock.used + (self.clock.limit or 0)
        self.waiting: dict[WorkerGroup, deque[Job]] = {group: deque() for group in self.pools.groups}
        self.exhausted: set[WorkerGroup] = set()  # the study had no job for them when last asked
        self.batch_room = 0  # jobs that a synchronous batch may still start
        self.told_obstacle = False
        self.stop_reason: str | None = None
        self.noted = self.had_worker = self.clock.used

    def run(self) -> None:
        with contextlib.ExitStack() as stack:
            for callback in self.driver.callbacks:  # a tracker is told when the search begins and ends
                if hasattr(callback, "following"):
                    stack.enter_context(callback.following(self.status))
            self._run()
        self.guard.check_at_end()

    def _run(self) -> None:
        with self.interrupts, contextlib.closing(self.recorder), self.display.showing(self.status):
            try:
                self._loop()
            except Interrupted:
                self.stop_reason = "Interrupted. Every finished result is stored; run again to resume."
            except BaseException:
                with contextlib.suppress(TunerError):  # the first error is the one to show
                    self._shut_down()
                raise
            self._shut_down()
            self.display.say(self.stop_reason or self._why_over())
            if self.study.enqueued:
                self.display.say(f"{self.study.enqueued} enqueued trials are left for a run with a larger budget.")

    def _loop(self) -> None:
        if self._out_of_time():
            return
        self._queue(self.confirmer.next_job())
        self._keep_in_touch()
        self._look_ahead()
        if self._over():
            return
        self.pools.open(self.driver.serializer.payload, self.recorder.scratch)
        while not self.stop_reason and not self._out_of_time():
            self.files.check_scripts()
            self.files.note_outputs()
            self._keep_in_touch()
            busy = self._dispatch()
            if self._over():
                return
            self.interrupts.check()
            self.status.idle = sum(len(group.idle) for group in self.pools.groups)
            self.display.refresh()  # not after the events, when a worker that has just finished has no job to show
            self._take_events(0.0 if busy else TICK)
            if self.clock.used > self.noted + NOTE_EVERY:
                self._note_time()
                self.exhausted.clear()  # what the study wants depends on the time left
            if self.running or self.status.idle:
                self.had_worker = self.clock.used
            elif self.clock.used > self.had_worker + NO_WORKER_NOTICE:
                self.display.say("Waiting for a worker to become ready.")
                self.had_worker = math.inf

    def _keep_in_touch(self) -> None:
        """With other processes, which watch the store or enqueue trials."""
        if self.clock.used >= self.was_in_touch + TICK:
            self.was_in_touch = self.clock.used
            self.study.flush()
            for news in steering.receive(self.study):
                self.display.say(news)
                self.exhausted.clear()

    def _over(self) -> bool:
        return not self.running and not any(self.waiting.values()) and len(self.exhausted) == len(self.waiting)

    def _out_of_time(self) -> bool:
        if self.clock.left > (-CONFIRM_GRACE if self.confirmer.open else 0) or self._has_overtime():
            return False
        total = format_duration(self.clock.limit or 0)
        self.stop_reason = f"The time, {total} in all on this store, is used up. Give a larger time= to go on."
        if self.driver.reserve:
            self.stop_reason = f"The search has had its {total} of the time."
        return True

    def _has_overtime(self) -> bool:
        """After a change of code, a store that has had its time may take as long again to have a best trial."""
        return bool(self.study.history.outdated) and self.clock.used < self.overtime_ends and not self.study.best

    def _why_over(self) -> str:
        if self.status.trials and self.study.trained >= self.status.trials:
            more = "" if self.status.finished else " Give a larger trials= to go on."
            return f"The store has its {self.study.trained} trials.{more}"
        if self.study.trained >= (self.status.patience_limit or math.inf):
            return f"The last {self.driver.patience} trials brought no gain. Give a larger patience= to go on."
        if self.clock.limit and self.clock.left < self.clock.limit / 2:
            return "No further job fits in the time that is left."
        return "The space is exhausted: no trial is left that is worth a try."

    # Jobs go out

    def _queue(self, job: Job | None) -> None:
        if job:
            self.waiting[self.pools.for_task(job.task)].append(job)

    def _poll(self, group: WorkerGroup) -> None:
        if not self.waiting[group] and group not in self.exhausted and (self.clock.left > 0 or self._has_overtime()):
            with self.interrupts.allowed():
                job = self.study.poll(group.task, **self.recorder.budget)
            if job:
                self.waiting[group].append(job)
                self.exhausted.clear()
            else:
                self.exhausted.add(group)

    def _look_ahead(self) -> None:
        """With nothing running, learn whether the search is over without waiting for a worker to start."""
        for group in self.pools.groups if not self.running else ():
            self._poll(group)

    def _dispatch(self) -> bool:
        """Start at most one job for each group, so that workers who wait for an answer get it between suggestions."""
        self._look_ahead()
        if self.driver.synchronous and self.batch_room <= 0:
            if self.running or self.pools.starting > 0:
                return False
            self.batch_room = sum(len(group.idle) for group in self.pools.groups)
        started = 0
        for group in self.pools.groups:
            if group.idle:
                self._poll(group)
                if self.waiting[group]:
                    self._start(group, self.waiting[group][0])
                    started += 1
        self.batch_room = self.batch_room - started if started else 0
        return bool(started)

    def _start(self, group: WorkerGroup, job: Job) -> None:
        attempt = Attempt(job, group.idle[-1].name, self.clock.used)
        spec = self.recorder.begin(attempt)
        self.waiting[group].popleft()
        if isinstance(spec, JobSpec):
            worker = group.idle.pop()
            self.running[worker] = attempt
            self.guard.started(job)
            worker.start(spec)
        else:
            self._finished(spec, attempt)

    # Results come in

    def _take_events(self, wait: float) -> None:
        """For one tick at most, so that a flood of reports cannot keep idle workers or a signal waiting."""
        until = self.clock.used + TICK
        while self.clock.used < until and (item := self.pools.take(wait)):
            self._record(*item[1:])
            self.pools.account(*item)
            wait = 0.0

    def _record(self, worker: Handle, event: Event) -> None:
        attempt = self.running.get(worker)
        if attempt is None:  # idle, or given up for dead
            return
        finished = None
        match event:
            case Reported():
                go_on = self.recorder.report(attempt, event)
                if event.waits:
                    worker.answer(go_on)
            case Saved():
                self.recorder.save(attempt, event)
            case Ended():
                finished = self.recorder.end(attempt, event)
            case Gone():
                finished = self.recorder.lose(attempt, event.reason)
                if not finished:
                    self._queue(self.running.pop(worker).job)
                    self.display.say(f"Worker {worker.name} has gone; trial {attempt.job.setting} will be tried again.")
        if finished:
            del self.running[worker]
            self._finished(finished, attempt)

    def _finished(self, finished: Finished, attempt: Attempt) -> None:
        status = self.status
        status.last, status.finished, status.patience_limit = finished, status.finished + 1, self.patience.limit
        if finished.error:
            status.last_failure, status.failed = finished, status.failed + 1
        self.exhausted.clear()
        self._queue(self.confirmer.next_job(finished))
        self.display.finished()
        if self.recorder.obstacle and not self.told_obstacle:
            self.told_obstacle = True
            self.display.say(f"Paused trials will start again from their first step, since {self.recorder.obstacle}.")
        running = self.study.history.running
        known = set(running)
        if any([_is_true(callback(status)) for callback in self.driver.callbacks]):  # noqa: C419  (all must be called)
            self.stop_reason = self.stop_reason or "A callback has stopped the search."
        for number in sorted(running.keys() - known):  # jobs that a callback has begun
            self._queue(Job.of(running[number], self.study.history))
        self.guard.finished(finished, attempt.step)

    def _shut_down(self) -> None:
        """End the workers, record what they had finished, and hand their other jobs back for a resume."""
        self.pools.close()
        try:
            while item := self.pools.take():
                if not isinstance(item[2], Gone):
                    self._record(*item[1:])
        finally:
            with contextlib.suppress(StoreError):  # open jobs are handed out again anyway
                for job in [*(a.job for a in self.running.values()), *(j for js in self.waiting.values() for j in js)]:
                    self.study.release(job)
                self.running.clear()
                self._note_time()
                self.files.note_outputs(last=True)

    def _note_time(self) -> None:
        if self.clock.used > self.noted + TICK or self.status.finished:
            self.noted = self.clock.used
            self.study.note(TIME_NOTE, self.noted)
