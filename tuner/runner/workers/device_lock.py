"""Giving one worker its device alone while it times something.

The others on that device are suspended, not waited for: a timing takes a tenth of a second, and a training hours.
"""

import threading

from tuner.runner.messages import Claimed, Event, Gone, Ready, Released, Starting
from tuner.runner.workers.pool import Handle


def _share(a: Handle, b: Handle) -> bool:
    return not set(a.device.split(",")).isdisjoint(b.device.split(","))


class DeviceLock:
    """For one machine. It works in the threads that bring events, so a busy driver never prolongs a suspension."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._workers: set[Handle] = set()
        self._claims: dict[Handle, Claimed] = {}  # in order of arrival; the first holds the lock
        self._held: set[Handle] = set()

    def see(self, worker: Handle, event: Event) -> None:
        if not isinstance(event, Starting | Ready | Claimed | Released | Gone):
            return
        with self._lock:
            holder = next(iter(self._claims), None)
            if isinstance(event, Starting | Ready):
                self._workers.add(worker)
                if holder:
                    self._clear(holder)
            elif isinstance(event, Claimed):
                self._claims[worker] = event
                if holder in (None, worker):
                    self._admit(worker)
            else:
                if isinstance(event, Gone):
                    self._workers.discard(worker)
                self._claims.pop(worker, None)
                if worker is holder:
                    while self._held:
                        self._held.pop().resume()
                    if self._claims:
                        self._admit(next(iter(self._claims)))

    def _admit(self, worker: Handle) -> None:
        self._clear(worker)
        worker.answer(any(_share(other, worker) for other in self._held))

    def _clear(self, holder: Handle) -> None:
        for other in self._workers - self._held - {holder}:
            if self._claims[holder].machine or _share(other, holder):
                other.suspend()
                self._held.add(other)
