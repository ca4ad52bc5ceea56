"""A warm worker process: it loads the functions once, then takes one job after another."""

import contextlib
import faulthandler
import importlib
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from dataclasses import replace

from tuner.runner import latency
from tuner.runner.capture.captured import Captured
from tuner.runner.messages import Began, Channel, Ended, Ready
from tuner.runner.ranks import ALONE, DEVICES_VARIABLE, Follower, Leader
from tuner.runner.workers.import_timer import ImportTimer
from tuner.runner.workers.worker import Worker, leave_blameless

loading = False  # true while the functions are being loaded, which imports the user's other modules


def _open_gpu(device: str) -> None:
    """Make the CUDA context now, or it would count as the first job's cost."""
    if device.startswith("cuda") and (torch := sys.modules.get("torch")) and torch.cuda.is_available():
        torch.cuda.set_device(device)
        torch.zeros(1, device=device)


def serve(reader: int, writer: int) -> None:
    global loading
    channel = Channel(os.fdopen(reader, "rb"), os.fdopen(writer, "wb"))
    faulthandler.enable()  # a crash in native code leaves the Python stack in the log
    working = threading.Semaphore(0)  # whoever takes it ends the job

    def abort(ended: Ended) -> None:
        if working.acquire(blocking=False):
            channel.send(replace(ended, retires=True))
            os._exit(0)
        os._exit(1)

    with contextlib.suppress(EOFError, BrokenPipeError):  # the driver has finished with us
        device, sys.argv, path, is_follower = channel.receive()
        size = len(os.environ.get(DEVICES_VARIABLE, "").split(","))
        ranks = Follower(channel) if is_follower else Leader(size, path, abort) if size > 1 else ALONE
        if size > 1:
            importlib.import_module("torch.distributed")
        loading = True
        captured = Captured(path)
        loading = False
        _open_gpu(device)
        worker = Worker(channel, device, captured, ranks)
        was_terminated = _watch_for_sigterm()
        ranks.exchange(None)
        if not is_follower:
            latency.observer = worker
            sys.meta_path.insert(0, ImportTimer(channel))
            channel.send(Ready(os.getpid()))
        while True:
            spec = channel.receive()
            if not is_follower:
                channel.send(Began())
            working.release()
            ended = worker.run(spec)
            if was_terminated():
                leave_blameless()
            working.acquire()
            if not is_follower or ended.error or ended.stopped_itself:
                channel.send(ended)
            if ended.retires and not is_follower:
                os._exit(0)  # a broken process may hang in its exit handlers
            captured.reset()  # while the driver stores the result


def _watch_for_sigterm() -> Callable[[], bool]:
    """Says whether one has come, though a library caught it: Lightning raises, and others end their training early."""
    heard, told = socket.socketpair()
    heard.setblocking(False)
    told.setblocking(False)
    signal.set_wakeup_fd(told.detach(), warn_on_full_buffer=False)
    if hasattr(os, "register_at_fork"):  # a pool ends its children with SIGTERM
        os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))

    def has_come() -> bool:
        try:
            return signal.SIGTERM in heard.recv(2**16)
        except BlockingIOError:
            return False

    return has_come
