"""What all experiment trackers share: a run for each trial, written by a thread that the search never waits for."""

import contextlib
import itertools
import logging
import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from tuner.history import Evaluation
from tuner.runner.driver.status import Status
from tuner.space.dimensions import is_number
from tuner.study import Study, TrialResult
from tuner.study.resume import ARGS_NOTE

SEARCH_NOTE = "tracked_as"
RETRY_SECONDS = 5.0
LAST_WAIT = 20.0  # seconds at a search's end; what is unsent by then goes with the next run on the store

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Update:
    """A trial as it is now, with the points that some of its jobs have added."""

    key: str  # of its run, the same across resumes
    search: str
    number: int
    params: dict[str, Any]
    state: str  # "complete", "stopped", "failed", "rejected" or "outdated"; or "measured", before its training
    error: str | None
    result: dict[str, float]
    points: list[tuple[int, dict[str, float]]] = field(default_factory=list)
    jobs: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        return f"trial-{self.number}"


class BaseTracker(ABC):
    """A callback for `run`. `place` says where it writes, so that a store knows what each place has been sent."""

    def __init__(self, place: str) -> None:
        self._note = f"tracked in {type(self).__module__} {place}"

    @abstractmethod
    def write(self, update: Update) -> None:
        """In the tracker's thread. It is called again after an error."""

    def close(self) -> None:  # noqa: B027  (most have nothing to close)
        """In the tracker's thread, after the last `write`."""

    @contextlib.contextmanager
    def following(self, status: Status) -> Iterator[None]:
        study = status.study
        study.note(SEARCH_NOTE, study.notes.get(SEARCH_NOTE) or uuid.uuid4().hex[:12])
        sender = self._sender = _Sender(self, set(study.notes.get(self._note, ())))
        self._seen, self._noted = 0, time.monotonic()
        self(status)
        try:
            yield
        finally:
            self(status)
            unsent = sender.finish(LAST_WAIT)
            study.note(self._note, sender.sent())
            if unsent:
                logger.warning("%d trials have not reached the tracker; the next run on this store sends them", unsent)

    def __call__(self, status: Status) -> None:
        study, finished = status.study, status.study.history.finished
        for job in finished[self._seen :]:
            if not self._sender.has_sent(job.number):
                self._sender.put(_update(study, job))
        self._seen = len(finished)
        if time.monotonic() > self._noted + RETRY_SECONDS:
            study.note(self._note, self._sender.sent())
            self._noted = time.monotonic()


class _Sender:
    """Holds at most one update for each trial, however far behind the tracker is."""

    def __init__(self, tracker: BaseTracker, sent: set[int]) -> None:
        self._tracker, self._sent = tracker, sent
        self._waiting: dict[int, Update] = {}
        self._changed, self._ending, self._writing = threading.Condition(), False, set[int]()
        self._thread = threading.Thread(target=self._send, daemon=True)
        self._thread.start()

    def has_sent(self, job: int) -> bool:
        return job in self._sent

    def sent(self) -> list[int]:
        with self._changed:
            return sorted(self._sent)

    def put(self, update: Update) -> None:
        with self._changed:
            self._waiting[update.number] = _merged(self._waiting.get(update.number), update)
            self._changed.notify()

    def finish(self, seconds: float) -> int:
        """How many trials are left unsent."""
        with self._changed:
            self._ending = True
            self._changed.notify()
        self._thread.join(seconds)
        with self._changed:
            unsent, self._waiting = len(self._writing.union(self._waiting)), {}
        return unsent

    def _send(self) -> None:
        failures = 0
        while update := self._next():
            try:
                self._tracker.write(update)
            except Exception as error:
                if not failures:
                    logger.warning("The tracker failed, and will be tried again: %r", error)
                failures += 1
                with self._changed:  # to the back, in case it is this trial that the tracker can't take
                    later = self._waiting.pop(update.number, None)
                    self._waiting[update.number] = _merged(update, later) if later else update
                    if self._ending and failures > len(self._waiting):
                        break
                    self._changed.wait_for(lambda: self._ending, RETRY_SECONDS)
            else:
                with self._changed:
                    self._sent.update(update.jobs)
        with contextlib.suppress(Exception):
            self._tracker.close()

    def _next(self) -> Update | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._ending)
            self._writing = set(itertools.islice(self._waiting, 1))
            return self._waiting.pop(next(iter(self._waiting))) if self._waiting else None


def _merged(old: Update | None, new: Update) -> Update:
    return replace(new, points=old.points + new.points, jobs=old.jobs + new.jobs) if old else new


def _update(study: Study, job: Evaluation) -> Update:
    history, problem, setting = study.history, study.problem, study.history.settings[job.setting]
    trial, search = TrialResult.of(setting, history), study.notes[SEARCH_NOTE]
    state = "measured" if trial.state == "rejected" and not history.is_rejected(setting) else trial.state
    # Less data, or a repeat, makes another curve over the same steps.
    levels = [f"{name} {level:g}/" for name, level in problem.plain(job.target).items() if level != problem.top[name]]
    repeat = sum(other.number < job.number for other in history.complete(setting))
    prefix = "".join(levels) + f"repeat {repeat}/" * bool(repeat and job.task == problem.main)
    points = [(step, _numbers(metrics, prefix)) for step, metrics in job.curve if step > job.start or not job.start]
    params = study.notes.get(ARGS_NOTE, {}) | problem.domain.dump(trial.params)
    return Update(
        key=f"{search}-{trial.number}",
        search=study.folder.name if study.folder else search,
        number=trial.number,
        params=params,
        state=state,
        error=trial.error,
        result=_numbers(trial.metrics | trial.fidelity, "result/"),
        points=points,
        jobs=(job.number,),
    )


def _numbers(metrics: dict[str, Any], prefix: str) -> dict[str, float]:
    return {prefix + name: float(value) for name, value in metrics.items() if is_number(value)}
