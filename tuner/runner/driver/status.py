"""What a display or a callback is told about a search."""

from dataclasses import dataclass, field
from typing import Any

from tuner.runner.clock import Clock
from tuner.runner.messages import Metrics
from tuner.study import Job, Study


@dataclass
class Attempt:
    """A job that a worker is running."""

    job: Job
    worker: str
    began: float  # by the search's clock
    step: int = 0
    reports: list[tuple[int, Metrics]] = field(default_factory=list)
    flaw: str | None = None  # the error in one of its reports
    seconds_before: float = 0.0  # spent on it by an attempt that was interrupted


@dataclass(frozen=True)
class Finished:
    """A job that has just been recorded."""

    number: int  # of its trial
    job: int
    task: str
    params: dict[str, Any]
    fidelity: dict[str, Any]  # on a resumable axis, the step reached
    metrics: Metrics
    error: str | None
    complete: bool  # False if it was paused or failed
    seconds: float
    worker: str


@dataclass
class Status:
    """The state of a search, which a callback gets after each job.

    Attributes:
        last: The job that has just ended, with its trial's `number`, and `task`, `params`, `fidelity`, `metrics`,
            `error`, `complete`, `seconds` and `worker`. `last_failure` is the latest that failed.
        best, trained, seconds: The best trial or None, the trials trained and the time used, in total on this store.
        finished, failed: Counts of jobs in this call of `run`.
        running, idle: The jobs under way, by worker, and the number of workers that have none.
        trials: The total that was asked for, if any.
        resumed: Whether the store already had trials.
        study: The `Study`.
    """

    study: Study
    clock: Clock
    trials: int | None
    resumed: bool
    running: dict[Any, Attempt] = field(default_factory=dict)
    idle: int = 0
    last: Finished | None = None
    last_failure: Finished | None = None
    patience_limit: int | None = None  # the trials at which patience runs out
    finished: int = 0
    failed: int = 0

    @property
    def best(self) -> Any:
        return self.study.best

    @property
    def trained(self) -> int:
        return self.study.trained

    @property
    def seconds(self) -> float:
        """Wall time used, with that of earlier calls on this store."""
        return self.clock.used
