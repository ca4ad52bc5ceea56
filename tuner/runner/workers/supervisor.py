"""The life of one worker process, seen from outside: it is started, timed, suspended and ended from here."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from tuner.runner.messages import (
    BOOTSTRAP,
    Began,
    Channel,
    Claimed,
    Ended,
    Event,
    Gone,
    Importing,
    JobSpec,
    Ready,
    Reported,
    Saved,
    Starting,
)
from tuner.runner.workers import logs, reaper
from tuner.runner.workers.devices import Slot

LONGEST_HOLD = 30.0  # seconds that a worker is suspended at most, since the one that times may need a lock it holds
EXIT_GRACE = 1.0  # seconds for an idle worker's exit handlers, short enough for Ctrl-C to return at once


class Stopwatch:
    """The time that a job has had to work, without the time that it was made to wait."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waits: set[str] = set()
        self.reset()

    def reset(self) -> None:
        with self._lock:
            self._seconds, self._since = 0.0, time.monotonic()

    def read(self, *, wait: str | None = None, go: str | None = None) -> float:
        with self._lock:
            now = time.monotonic()
            self._seconds += 0.0 if self._waits else now - self._since
            self._since = now
            self._waits = (self._waits | {wait} if wait else self._waits) - {go}
            return self._seconds


class Supervisor:
    """One process for its whole life. A replacement gets a new supervisor, to tell late events apart."""

    def __init__(
        self,
        name: str,
        slot: Slot,
        threads: int,
        payload_path: str,
        scratch: Path,
        emit: Callable[["Supervisor", Event], None],
    ) -> None:
        self.name, self.device, self.host = name, slot.device, socket.gethostname()
        self._emit = emit
        self._spec: JobSpec | None = None
        self._ready = self._began = False
        self._pid = 0
        self._timed_out: JobSpec | None = None
        self._held_until: float | None = None
        self._clock, self._cutting = Stopwatch(), threading.Lock()
        self._importing = 0.0  # seconds of the job that went on imports
        self._stopping, self._over = threading.Event(), threading.Event()
        self._idle_log = scratch / f"worker-{id(self)}.log"
        worker = [sys.executable, "-u", "-c", BOOTSTRAP, *map(os.path.abspath, sys.path)]
        with open(self._idle_log, "wb") as log:
            self._reaper = subprocess.Popen(
                [sys.executable, "-P", reaper.__file__, str(os.getpid()), *worker],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=slot.environment(threads),
                start_new_session=True,  # Ctrl-C is for the driver alone
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        assert self._reaper.stdin and self._reaper.stdout
        self._channel = Channel(self._reaper.stdout, self._reaper.stdin)
        threading.Thread(target=self._listen, args=(slot, payload_path), daemon=True).start()
        threading.Thread(target=self._watch, daemon=True).start()

    def start(self, spec: JobSpec) -> None:
        self._spec = spec
        self._send(spec)

    def answer(self, value: bool) -> None:
        self._clock.read(go="answer")
        self._send(value)

    def suspend(self) -> None:
        self._held_until = time.monotonic() + LONGEST_HOLD
        self._clock.read(wait="hold")
        self._signal("suspend")

    def resume(self) -> None:
        self._held_until = None
        self._signal("resume")
        self._clock.read(go="hold")

    def stop(self) -> None:
        """Begin to end the process; `join` waits for that."""
        self._stopping.set()

    def join(self, timeout: float) -> None:
        self._over.wait(timeout)

    def _send(self, message: object) -> None:
        with contextlib.suppress(OSError, ValueError):  # the listener reports its death
            self._channel.send(message)

    def _signal(self, action: str) -> None:
        if self._reaper.poll() is None:
            reaper.signal_descendants(self._reaper.pid, action)
        elif self._reaper.returncode < 0 and self._pid:  # someone has killed the reaper, and left us the worker
            reaper.kill_group(self._pid)
            self._pid = 0

    def _watch(self) -> None:
        while not self._stopping.wait(0.1):
            spec, held_until = self._spec, self._held_until
            if spec and self._began and spec.timeout and self._clock.read() > spec.timeout:
                self._timed_out = spec
                break
            if held_until and time.monotonic() > held_until:
                self.resume()
            if spec and logs.size_of(spec.log) > 4 * logs.KEPT_BYTES:
                self._cut(spec.log)
            if self._reaper.poll() is not None:
                self._signal("kill")
        if self._ready and not self._spec:
            with contextlib.suppress(OSError):
                self._channel.writer.close()
            self._over.wait(EXIT_GRACE)
        while not self._over.is_set():  # again, in case the reaper had not started the worker yet
            self._signal("kill")
            self._over.wait(0.05)

    def _cut(self, log: Path) -> None:
        """What the job wrote meanwhile would be lost, and might be its last words."""
        with self._cutting:
            self._signal("suspend")
            logs.cut_middle(log)
            if not self._held_until:
                self._signal("resume")

    def _listen(self, slot: Slot, payload_path: str) -> None:
        fault = None
        try:
            self._emit(self, Starting())
            self._send((slot.own_device, sys.argv, payload_path, False))
            while True:
                self._relay(self._channel.receive())
        except EOFError:
            pass
        except Exception as error:  # with no listener, the job would never end
            fault = f"A message of the worker could not be passed on: {error!r}"
            self._signal("kill")
        status = self._reaper.wait()
        for pipe in (self._channel.reader, self._channel.writer):
            with contextlib.suppress(OSError):
                pipe.close()
        spec, cause = self._spec, fault or _cause(status)
        # A batch system that takes a machine back sends SIGTERM to every process, which is no fault of the job's.
        blameless = fault or self._stopping.is_set() or _signal_number(status) == signal.SIGTERM
        if spec and self._began and not blameless and self._timed_out in (None, spec):
            if self._timed_out:
                cause = f"Timeout: the job ran past its limit of {spec.timeout:g} s"
            self._relay(Ended(error=cause + logs.tail(spec.log), retires=True))
        self._stopping.set()
        self._emit(
            self, Gone(cause + logs.tail(self._idle_log), not self._ready, fatal=not self._ready and status == 1)
        )
        self._over.set()

    def _cost(self) -> float:
        return self._clock.read() - max(self._importing, 0.0)  # negative if it died while importing

    def _relay(self, event: Event) -> None:
        match event:
            case Ready():
                self._ready, self._pid = True, event.pid
            case Began():
                self._clock.reset()
                self._began, self._importing = True, 0.0
                return
            case Importing():
                self._importing += -self._clock.read() if event.begins else self._clock.read()
                return
            case Reported(waits=True) | Claimed():
                self._clock.read(wait="answer")
            case Saved():
                event = replace(event, seconds=self._cost())
            case Ended():
                with self._cutting:
                    assert self._spec
                    logs.cut_middle(self._spec.log)
                event = replace(event, seconds=self._cost(), retires=event.retires or bool(self._timed_out))
                self._spec, self._began = None, False
        self._emit(self, event)


def _signal_number(status: int) -> int:
    return -status if status < 0 else status - reaper.SIGNAL_EXIT


def _cause(status: int) -> str:
    number = _signal_number(status)
    if number not in set(signal.Signals):
        return f"Crash: the worker process exited with status {status}"
    name = signal.Signals(number).name
    hint = "perhaps by the kernel, out of memory" if name == "SIGKILL" else signal.strsignal(number)
    return f"Crash: the worker process was killed by {name} ({hint})"
