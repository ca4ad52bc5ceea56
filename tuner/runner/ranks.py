"""One trial on several devices. A worker is rank 0, and keeps a warm child process for each other rank.

They meet over pipes and not in the process group, which is the function's to use.
"""

import contextlib
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from tuner.errors import TunerError
from tuner.runner.messages import BOOTSTRAP, Channel, Checkpoint, Ended, JobSpec

RANK_FOLDER = ".rank-{}"  # within a checkpoint
LONGEST_WAIT = 1800.0  # seconds that a rank waits for another, as is usual for a process group
DEVICES_VARIABLE = "TUNER_RANK_DEVICES"


class Ranks:
    """A trial on one device."""

    rank, size = 0, 1

    def exchange(self, value: Any) -> list[Any]:
        """Every rank's value, once all have given theirs."""
        return [value]

    def meet(self, place: str, value: Any = None) -> list[Any] | None:
        """None if some rank is elsewhere, which can only be at the function's end."""
        places, values = zip(*self.exchange((place, value)))
        return list(values) if set(places) == {place} else None

    def merged(self, own: Checkpoint | None) -> Checkpoint | None:
        """Rank 0's checkpoint, which takes in the others'. It can be continued only if all can, from one step."""
        found = self.meet("saved", own) or [own]
        if self.rank or len(found) == 1 or own is None:
            return own
        for rank, other in enumerate(found):
            if rank and other:
                other.folder.rename(own.folder / RANK_FOLDER.format(rank))
        if not (own.loop and all(other and other.step == own.step for other in found)):
            return Checkpoint(own.folder, 0)
        return replace(own, loop=own.loop | {"ranks": [other.loop for other in found[1:]]})

    def begin(self, spec: JobSpec) -> None:
        """Have all ranks run this job."""

    def join_group(self, folder: Path) -> None:
        """A new process group for each job, since the last may have left messages in its own."""
        if self.size == 1:
            return
        import torch.distributed as dist

        devices = os.environ[DEVICES_VARIABLE].split(",")
        has_own_gpus = "cpu" not in devices and len(set(devices)) == self.size and dist.is_nccl_available()
        if dist.is_initialized():
            dist.destroy_process_group()
        folder.mkdir(parents=True, exist_ok=True)
        store = dist.FileStore(str(folder / "group"), self.size)  # a TCP store would listen on every interface
        backend, timeout = "cpu:gloo,cuda:nccl" if has_own_gpus else "gloo", timedelta(seconds=LONGEST_WAIT)
        dist.init_process_group(backend, store=store, rank=self.rank, world_size=self.size, timeout=timeout)


class Leader(Ranks):
    """`abort` ends the job from another thread, since this one may be waiting in the group for a rank that is lost."""

    def __init__(self, size: int, payload_path: str, abort: Callable[[Ended], None]) -> None:
        self.size, self._abort = size, abort
        self._channels: list[Channel] = []
        self._inboxes: list[queue.SimpleQueue[Any]] = []
        loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
        shared = {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback, "MASTER_ADDR": "127.0.0.1"}
        os.environ |= shared | {"MASTER_PORT": "0", "WORLD_SIZE": str(size), "LOCAL_WORLD_SIZE": str(size)}
        for rank, device in reversed(list(enumerate(os.environ[DEVICES_VARIABLE].split(",")))):
            os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank) if device == "cpu" else device.partition(":")[2]}
            if rank:
                self._start(rank, device, payload_path)

    def _start(self, rank: int, device: str, payload_path: str) -> None:
        command = [sys.executable, "-u", "-c", BOOTSTRAP, *sys.path]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert process.stdin and process.stdout
        self._channels.insert(0, channel := Channel(process.stdout, process.stdin))
        self._inboxes.insert(0, inbox := queue.SimpleQueue[Any]())
        channel.send((device, sys.argv, payload_path, True))

        def listen() -> None:
            with contextlib.suppress(EOFError):
                while not isinstance(message := channel.receive(), Ended):
                    inbox.put(message)
                self._abort(replace(message, error=message.error and f"Rank {rank}: {message.error}"))
            if process.wait() == -signal.SIGTERM:  # the machine is being taken back, which is no fault of the job's
                os.kill(os.getpid(), signal.SIGTERM)
            self._abort(Ended(error=f"Crash: the process of rank {rank} ended with status {process.returncode}"))

        threading.Thread(target=listen, daemon=True).start()

    def exchange(self, value: Any) -> list[Any]:
        try:
            values = [value, *(inbox.get(timeout=LONGEST_WAIT) for inbox in self._inboxes)]
        except queue.Empty:
            raise TunerError(f"a rank has kept rank 0 waiting for {LONGEST_WAIT:g} s") from None
        for channel in self._channels:
            channel.send(values)
        return values

    def begin(self, spec: JobSpec) -> None:
        loops = (spec.loop or {}).get("ranks", [])
        for rank, channel in enumerate(self._channels, 1):
            inner = RANK_FOLDER.format(rank)
            files = tuple(name.removeprefix(f"{inner}/") for name in spec.files if name.startswith(f"{inner}/"))
            restore, loop = spec.restore and spec.restore / inner, loops[rank - 1] if loops else None
            channel.send(replace(spec, restore=restore, files=files, loop=loop, alone=False))


class Follower(Ranks):
    def __init__(self, channel: Channel) -> None:
        self.rank, self.size, self._channel = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), channel

    def exchange(self, value: Any) -> list[Any]:
        self._channel.send(value)
        return list(self._channel.receive())


ALONE = Ranks()


def fits(spec: JobSpec, size: int) -> bool:
    """Whether a job's checkpoint was written by that many ranks."""
    return spec.restore is None or len((spec.loop or {}).get("ranks", [])) == size - 1
