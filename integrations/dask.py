"""Run a search's jobs on a Dask cluster: `train.run(workers=Workers(client))`.

Dask neither pins devices nor kills a hung task, so it serves only as the transport here. Each Dask worker hosts an
`_Agent` with the same supervised processes that a local search has, and the driver keeps a `_Link` to each agent.
"""

import asyncio
import concurrent.futures
import contextlib
import io
import logging
import queue
import shutil
import tempfile
import threading
import time
import uuid
import zipfile
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from integrations.extras import needs_extra
from tuner.runner.capture.payload import Payload
from tuner.runner.checkpoints.saver import flush_files
from tuner.runner.messages import Ended, Event, Gone, JobSpec, Saved
from tuner.runner.workers import logs
from tuner.runner.workers.devices import Devices, default_workers, grouped, slots_for
from tuner.runner.workers.pool import CLOSE_SECONDS, Emit, Handle, LocalPool

with needs_extra("dask"):
    import distributed

BEAT = 0.5  # seconds between looks at the cluster, and between signs of life
_Layout = tuple[Devices, int]  # a machine's workers, and how many of them run one trial
FAILED_LINKS = 3  # to one Dask worker in a row, before the error is taken to be lasting


class Workers:
    """The workers of a Dask cluster, also those that join later.

    Args:
        client: A blocking `distributed.Client`.
        each: What every Dask worker runs, as `workers=` says on one machine: a number, "gpus" or devices.
        only: Names or addresses of the Dask workers to use; by default all.
        patience: Seconds of silence after which a Dask worker counts as lost.
    """

    def __init__(
        self,
        client: distributed.Client,
        each: Devices = None,
        *,
        only: Collection[str | int] | str | None = None,
        patience: float = 60.0,  # outlasts a scheduler's pauses and the transfer of a large checkpoint
    ) -> None:
        if not isinstance(client, distributed.Client) or client.asynchronous:
            raise TypeError(f"Workers needs a blocking distributed.Client, not {client!r}")
        self.client, self.each, self.patience = client, each, patience
        self.only = None if only is None else {only} if isinstance(only, str) else set(map(str, only))
        self.devices_per_trial = 1  # set by the search
        self._links: dict[str, _Link] = {}
        self._names: dict[str, str] = {}
        self._stopped = threading.Event()

    @property
    def size(self) -> int:
        return sum(link.size for link in list(self._links.values()) if not link.closed.is_set())

    def open(self, payload: Payload, scratch: Path, emit: Emit) -> None:
        present = self._members()
        if self.only and present and not any(map(self._wanted, present.items())):
            raise ValueError(f"only={sorted(self.only)} names none of the Dask workers {sorted(present.values())}")
        self._links, self._stopped = {}, threading.Event()
        payload = [bytes(part) for part in payload]
        threading.Thread(target=self._watch, args=(payload, scratch, emit, self._stopped), daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        for link in list(self._links.values()):
            link.close("The search is over.")

    def join(self) -> None:
        deadline = time.monotonic() + CLOSE_SECONDS
        for link in list(self._links.values()):
            link.talker.join(max(0.0, deadline - time.monotonic()))

    def _members(self) -> dict[str, str]:
        """Address -> name. Names are fetched only after a change, since the scheduler logs each such call."""
        if self.client.nthreads().keys() != self._names.keys():
            self._names = self.client.run_on_scheduler(
                lambda dask_scheduler: {address: str(each.name) for address, each in dask_scheduler.workers.items()}
            )
        return self._names

    def _wanted(self, member: tuple[str, str]) -> bool:
        return self.only is None or not self.only.isdisjoint(member)

    def _watch(self, payload: Payload, scratch: Path, emit: Emit, stopped: threading.Event) -> None:
        while not stopped.is_set():
            try:
                members = dict(filter(self._wanted, self._members().items()))
            except Exception as error:
                if self.client.status != "running":
                    emit(
                        _Remote("of Dask", "", "", None, 0), Gone(f"The cluster has gone: {_words(error)}", fatal=True)
                    )
                    return
                members = {address: link.name for address, link in self._links.items()}
            for address, link in list(self._links.items()):
                if address not in members:
                    self._links.pop(address).close("Its Dask worker has left the cluster.")
                elif link.size and time.monotonic() > link.heard + self.patience:
                    link.close(f"Its Dask worker was silent for {self.patience:g} s.")
            for address, name in members.items():
                old = self._links.get(address)
                if (old is None or old.closed.is_set()) and not stopped.is_set():
                    failures = old.failures + 1 if old and not old.size else 0
                    self._links[address] = _Link(self, address, name, failures, payload, scratch, emit)
            stopped.wait(BEAT)


@dataclass(eq=False)
class _Remote:
    """The driver's handle on one process under an agent."""

    name: str
    host: str
    device: str
    link: "_Link | None"
    key: int
    spec: JobSpec | None = None

    def start(self, spec: JobSpec) -> None:
        self.spec = spec
        self._call("start", spec, _pack(spec.restore) if spec.restore else None)

    def answer(self, value: bool) -> None:
        self._call("answer", value)

    def suspend(self) -> None:
        concurrent.futures.wait([self._call("suspend")], timeout=CLOSE_SECONDS)  # a timing starts after this

    def resume(self) -> None:
        self._call("resume")

    def _call(self, *call: Any) -> concurrent.futures.Future:
        assert self.link
        done: concurrent.futures.Future = concurrent.futures.Future()
        self.link.calls.put((("command", self.key, *call), done))
        return done


@dataclass(frozen=True)
class _Envelope:
    """An event, with the files that it refers to."""

    key: int
    name: str
    host: str
    device: str
    event: Event
    checkpoint: bytes | None
    log: bytes


class _Link:
    """The driver's side of one agent. Once it is closed, nothing more from that agent reaches the driver."""

    def __init__(
        self, pool: Workers, address: str, name: str, failures: int, payload: Payload, scratch: Path, emit: Emit
    ) -> None:
        self.client, self.address, self.name, self.failures = pool.client, address, name, failures
        self.size, self.heard = 0, time.monotonic()
        self.closed = threading.Event()
        self.calls: queue.SimpleQueue[tuple[tuple[Any, ...], concurrent.futures.Future] | None] = queue.SimpleQueue()
        self._token, self._scratch, self._emit = uuid.uuid4().hex, scratch, emit
        self._remotes: dict[int, _Remote] = {}
        self._lock = threading.RLock()
        self.talker = threading.Thread(
            target=self._talk, args=(payload, (pool.each, pool.devices_per_trial)), daemon=True
        )
        self.talker.start()

    def close(self, reason: str, fatal: bool = False) -> None:
        with self._lock:
            if not self.closed.is_set():
                self.closed.set()
                self.calls.put(None)
                for remote in list(self._remotes.values()) or [_Remote(self.name, "", "", self, 0)]:
                    self._emit(remote, Gone(reason, fatal=fatal))

    def _run(self, function: Any, *args: Any) -> Any:
        reply = self.client.run(function, self._token, *args, workers=[self.address])[self.address]
        if isinstance(reply, Exception):
            raise reply
        self.heard = time.monotonic()
        return reply

    def _talk(self, payload: Payload, each: _Layout) -> None:
        try:
            # Dask frees this value when the client goes, even by kill -9, and the agent ends with it.
            lifeline = self.client.scatter([self._token], workers=[self.address], hash=False)[0]
            self.size = self._run(_tuner_open, lifeline.key, payload, each)
            threading.Thread(target=self._listen, daemon=True).start()
            while not self.closed.is_set():
                try:
                    item = self.calls.get(timeout=10 * BEAT)
                except queue.Empty:  # a sign of life while the listener is busy with a large checkpoint
                    self._run(_tuner_ask, "check")
                    continue
                if item:
                    item[1].set_result(self._run(_tuner_ask, *item[0]))
            self._run(_tuner_ask, "close")
        except Exception as error:
            lasting = not isinstance(error, OSError | KeyError) or self.failures + 1 >= FAILED_LINKS
            self.close(f"On the Dask worker {self.name}: {_words(error)}", fatal=lasting and not self.size)

    def _listen(self) -> None:
        try:
            while not self.closed.is_set():
                for news in self._run(_tuner_ask, "news"):
                    with self._lock:
                        if not self.closed.is_set():
                            self._deliver(news)
        except Exception as error:
            self.close(f"The connection to its Dask worker broke: {_words(error)}")

    def _deliver(self, news: _Envelope) -> None:
        name = f"{self.name}/{news.name}"
        remote = self._remotes.setdefault(news.key, _Remote(name, news.host, news.device, self, news.key))
        event = news.event
        try:
            if isinstance(event, Saved | Ended) and event.checkpoint and news.checkpoint:
                folder = _unpack(news.checkpoint, self._scratch / uuid.uuid4().hex)
                event = replace(event, checkpoint=replace(event.checkpoint, folder=folder))
            if news.log and remote.spec:
                with open(remote.spec.log, "ab") as log:
                    log.write(news.log)
        except OSError as error:
            event = Ended(error=str(error), disk_full=True, retires=True)
        if isinstance(event, Gone):
            del self._remotes[news.key]
        self._emit(remote, event)


class _Agent:
    """Lives in a Dask worker, for one search."""

    def __init__(self, token: str, lifeline: str, payload: Payload, each: _Layout, host: distributed.Worker) -> None:
        workers, size = each
        slots = slots_for(default_workers(size) if workers is None else workers)
        self._token = token
        self._folder = Path(tempfile.mkdtemp(prefix="tuner-", dir=host.local_directory))
        self._outbox: queue.SimpleQueue[_Envelope] = queue.SimpleQueue()
        self._workers: dict[int, Handle] = {}  # kept after they have gone, so that no key is used twice
        self._specs: dict[int, JobSpec] = {}
        self.pool = LocalPool(grouped(slots, size), max(1, host.state.nthreads // len(slots)))
        self.pool.open(payload, self._folder, self._post)
        _agents[token] = self
        threading.Thread(target=self._close_with_client, args=(lifeline, host), daemon=True).start()

    def check(self) -> None:
        """Reaching this shows that the agent is alive."""

    def command(self, key: int, method: str, *args: Any) -> None:
        if method == "start":
            spec, checkpoint = args
            folder = self._folder / uuid.uuid4().hex
            folder.mkdir()
            restore = _unpack(checkpoint, folder / "restore") if checkpoint else None
            self._specs[key] = replace(spec, log=folder / "log", scratch=folder, restore=restore)
            args = (self._specs[key],)
        getattr(self._workers[key], method)(*args)

    def news(self) -> list[_Envelope]:
        news = []
        with contextlib.suppress(queue.Empty):
            news.append(self._outbox.get(timeout=2 * BEAT))
            while True:
                news.append(self._outbox.get_nowait())
        return news

    def close(self) -> None:
        _agents.pop(self._token, None)
        self.pool.stop()
        self.pool.join()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _close_with_client(self, lifeline: str, host: distributed.Worker) -> None:
        while self._token in _agents and lifeline in host.data and "clos" not in host.status.name:
            time.sleep(BEAT)
        self.close()

    def _post(self, worker: Handle, event: Event) -> None:
        key, checkpoint, log = id(worker), None, b""
        self._workers[key] = worker
        if isinstance(event, Saved | Ended) and event.checkpoint:
            checkpoint = _pack(event.checkpoint.folder)
            shutil.rmtree(event.checkpoint.folder)
        if isinstance(event, Ended):
            spec = self._specs.pop(key)
            log = logs.read_end(spec.log, logs.size_of(spec.log))
            shutil.rmtree(spec.scratch, ignore_errors=True)
        self._outbox.put(_Envelope(key, worker.name, worker.host, worker.device, event, checkpoint, log))


_agents: dict[str, _Agent] = {}


# Coroutines, since Dask runs these on the event loop that keeps its worker alive. They return their errors: Dask would
# log a raised one together with its arguments, which hold the user's data.
async def _tuner_open(token: str, lifeline: str, payload: Payload, each: _Layout, dask_worker: Any = None) -> Any:
    logging.getLogger("distributed.worker").addFilter(_is_not_our_call)
    try:
        return (await asyncio.to_thread(_Agent, token, lifeline, payload, each, dask_worker)).pool.size
    except Exception as error:
        return error


async def _tuner_ask(token: str, method: str, *args: Any) -> Any:
    if token not in _agents:
        return ConnectionError("the agent has closed")
    try:
        return await asyncio.to_thread(getattr(_agents[token], method), *args)
    except Exception as error:
        return error


def _is_not_our_call(record: logging.LogRecord) -> bool:
    """Dask would log a line for each of our messages."""
    return record.args != (_tuner_ask.__name__,)


def _words(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def _pack(folder: Path) -> bytes:
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", strict_timestamps=False) as archive:
        for path in folder.rglob("*"):
            archive.write(path, path.relative_to(folder))
    return data.getvalue()


def _unpack(data: bytes, folder: Path) -> Path:
    folder.mkdir()
    zipfile.ZipFile(io.BytesIO(data)).extractall(folder)
    flush_files(folder)
    return folder
