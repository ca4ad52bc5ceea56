"""What the driver and a worker say to each other."""

import pickle
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

Metrics = dict[str, Any]
LoopState = dict[str, Any]  # what `Continuation` needs to take a loop up again, as JSON

# The pipes move off the standard descriptors before anything is imported that might print.
BOOTSTRAP = """
import os, sys
pipes = os.dup(0), os.dup(1)
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
os.dup2(2, 1)
sys.path[:] = sys.argv[1:]
from tuner.runner.workers.serving import serve
serve(*pipes)
"""


@dataclass(frozen=True)
class JobSpec:
    """One job for a worker."""

    number: int  # of its trial
    task: str
    params: bytes  # pickled by `Serializer`, as choices may be any objects
    fidelity: dict[str, Any]
    metrics: tuple[str, ...]  # what the task must give
    log: Path
    scratch: Path  # a folder for this attempt at the job alone
    restore: Path | None = None  # the checkpoint to continue from
    files: tuple[str, ...] = ()  # of that checkpoint
    loop: LoopState | None = None
    start: int = 0
    top: int | None = None  # the last step, where there is a resumable axis
    checks: tuple[int, ...] = ()  # steps at which the study may pause the trial
    alone: bool = False
    timeout: float | None = None
    seed: int = 0
    repeat: int = 0
    has_completed: bool = True  # whether any training has reached its end
    on_all_ranks: bool = False  # measuring is for rank 0 alone
    judged_by: tuple[str, int] | None = None  # the objective and its sign, if a run's best step counts
    best: Metrics = field(default_factory=dict)  # its report at `start`


@dataclass(frozen=True)
class Starting:
    """The worker's process exists."""


@dataclass(frozen=True)
class Ready:
    """The worker has loaded the functions."""

    pid: int = 0


@dataclass(frozen=True)
class Began:
    """The worker has taken up its job, so its death from here on is the job's failure."""


@dataclass(frozen=True)
class Importing:
    """A job begins, or has ended, importing a module. That is the worker's cost, not the trial's."""

    begins: bool


@dataclass(frozen=True)
class Reported:
    step: int
    metrics: Metrics
    waits: bool  # for the answer whether to go on


@dataclass(frozen=True)
class Checkpoint:
    """A whole checkpoint that waits in the job's scratch folder for the driver to publish it."""

    folder: Path
    step: int  # 0: nothing to continue from
    loop: LoopState | None = None


@dataclass(frozen=True)
class Saved:
    checkpoint: Checkpoint
    seconds: float = 0.0


@dataclass(frozen=True)
class Claimed:
    """The worker waits to have its device, or with `machine` all of them, to itself. The answer: is it shared?"""

    machine: bool


@dataclass(frozen=True)
class Released:
    """The worker shares its device again."""


@dataclass(frozen=True)
class Ended:
    metrics: Metrics | None = None
    error: str | None = None
    misused: bool = False  # the error is a `UsageError`
    complete: bool = False  # the function returned by itself
    stopped_itself: bool = False
    checkpoint: Checkpoint | None = None
    continues: bool = False  # the function can take up a paused trial
    obstacle: str | None = None  # why it can't, though it saves checkpoints
    steps: int | None = None  # the last that `trial.steps` gave
    may_end_early: bool = False
    timing: dict[str, Any] = field(default_factory=dict)
    info: dict[str, Any] = field(default_factory=dict)  # the function's own
    disk_full: bool = False  # some disk was; perhaps not the store's
    retires: bool = False  # the process takes no further job
    seconds: float = 0.0


@dataclass(frozen=True)
class Gone:
    """The worker's last event. A job that it still held was not at fault."""

    reason: str
    never_ready: bool = False
    fatal: bool = False  # no replacement can follow


Event = Starting | Ready | Began | Importing | Reported | Saved | Claimed | Released | Ended | Gone


class Channel:
    """Messages over a pair of pipes between two of our own processes."""

    def __init__(self, reader: IO[bytes], writer: IO[bytes]) -> None:
        self.reader, self.writer = reader, writer
        self._writing = threading.Lock()

    def send(self, message: object) -> None:
        data = pickle.dumps(message)
        with self._writing:
            self.writer.write(data)
            self.writer.flush()

    def receive(self) -> Any:
        """Raises EOFError once the other side has gone."""
        try:
            return pickle.load(self.reader)
        except pickle.UnpicklingError as error:  # it died in mid-message
            raise EOFError from error
