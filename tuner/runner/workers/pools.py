"""All the workers of a search: which pool serves which task, and one queue of their events."""

import threading
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from tuner.errors import TunerError
from tuner.runner.capture.payload import Payload
from tuner.runner.messages import Claimed, Ended, Event, Gone, Ready, Released, Reported, Starting
from tuner.runner.workers.device_lock import DeviceLock
from tuner.runner.workers.devices import Devices, available_cores, default_workers, grouped, slots_for
from tuner.runner.workers.pool import Handle, LocalPool, Pool

WorkersArgument = Devices | Pool | Mapping[str, Devices | Pool]
FAILED_STARTS = 3  # in a row for each worker, before we take it that none will ever start


@dataclass(eq=False)
class WorkerGroup:
    """A pool, the task that it serves, and its idle workers."""

    pool: Pool
    task: str | None  # None: any
    idle: list[Handle] = field(default_factory=list)
    failed_starts: int = 0


class WorkerPools:
    def __init__(self, workers: WorkersArgument, tasks: Collection[str], devices_per_trial: int = 1) -> None:
        if isinstance(workers, Mapping) and set(workers) != set(tasks):
            raise ValueError(f"workers must name each of the tasks {list(tasks)}, not {list(workers)}")
        if workers is None:
            workers = default_workers(devices_per_trial)
        wanted: dict[str | None, Devices | Pool] = {**workers} if isinstance(workers, Mapping) else {None: workers}  # type: ignore[dict-item]
        slots = {task: slots_for(each) for task, each in wanted.items() if not isinstance(each, Pool)}
        threads = max(1, available_cores() // max(1, sum(map(len, slots.values()))))
        self.groups: list[WorkerGroup] = []
        first = 0
        for task, each in wanted.items():
            size = devices_per_trial if task in (None, "train") else 1
            pool = each if isinstance(each, Pool) else LocalPool(grouped(slots[task], size), threads, first)
            if hasattr(pool, "devices_per_trial"):  # a cluster groups the devices of each machine
                pool.devices_per_trial = size
            if any(pool is group.pool for group in self.groups):
                raise ValueError("workers gives one pool to two tasks; pass it alone, or make one for each task")
            self.groups.append(WorkerGroup(pool, task))
            first += len(slots.get(task, ()))
        self._events: deque[tuple[WorkerGroup, Handle, Event]] = deque()
        self._wake = threading.Event()
        self._locks: dict[str, DeviceLock] = {}

    @property
    def starting(self) -> int:
        """With no job running, how many workers are not ready yet."""
        return sum(group.pool.size - len(group.idle) for group in self.groups)

    def for_task(self, task: str) -> WorkerGroup:
        return next(group for group in self.groups if group.task in (None, task))

    def open(self, payload: Payload, scratch: Path) -> None:
        self._locks.clear()
        for group in self.groups:
            group.pool.open(payload, scratch, partial(self._emit, group))

    def close(self) -> None:
        for group in self.groups:
            group.pool.stop()
        for group in self.groups:
            group.pool.join()
            group.idle.clear()

    def take(self, wait: float = 0.0) -> tuple[WorkerGroup, Handle, Event] | None:
        if wait and not self._events:
            self._wake.wait(wait)
            self._wake.clear()
        return self._events.popleft() if self._events else None

    def account(self, group: WorkerGroup, worker: Handle, event: Event) -> None:
        """Keep track of who is idle."""
        if isinstance(event, Ready) or (isinstance(event, Ended) and not event.retires):
            group.idle.append(worker)
            group.failed_starts = 0
        elif isinstance(event, Gone):
            if worker in group.idle:
                group.idle.remove(worker)
            group.failed_starts += event.never_ready
            if event.fatal or group.failed_starts >= FAILED_STARTS * max(1, group.pool.size):
                raise TunerError(f"Worker {worker.name} could not start. {event.reason}")

    def _emit(self, group: WorkerGroup, worker: Handle, event: Event) -> None:
        self._locks.setdefault(worker.host, DeviceLock()).see(worker, event)
        if not isinstance(event, Starting | Claimed | Released):
            self._events.append((group, worker, event))
            if not isinstance(event, Reported) or event.waits:  # others can wait for the driver's next look
                self._wake.set()
