"""Running one job in a worker process, and judging whether the process can take another."""

import contextlib
import ctypes
import errno
import gc
import json
import os
import pickle
import signal
import sys
import time
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from tuner.errors import UsageError
from tuner.runner import latency
from tuner.runner.arguments import Arguments
from tuner.runner.capture.captured import Captured
from tuner.runner.capture.usercode import loaded
from tuner.runner.messages import Channel, Claimed, Ended, JobSpec, Metrics, Released
from tuner.runner.ranks import ALONE, Ranks, fits
from tuner.runner.trial import StopTrial, WorkerTrial, sendable

LEAK_SHARE = 0.02  # of a GPU's memory that later jobs may add to what a task's first one kept: room for workspaces
CAUSE_SECONDS = 0.5  # for the death of another rank to be seen, which may be why rank 0's collective failed
DISK_FULL = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}


class Worker:
    def __init__(self, channel: Channel, device: str, captured: Captured, ranks: Ranks = ALONE) -> None:
        self.channel, self.device, self.captured, self.ranks = channel, device, captured, ranks
        self.arguments = {task: Arguments(function) for task, function in captured.functions.items()}
        self._timing: dict[str, Any] = {}
        self._claims = 0
        self._self_timing: set[str] = set()  # tasks that call latency_ms, which locks the device only to time
        self._gpu_loaded = self._gpu_kept = self._gpu_share()  # with the functions, and with what first jobs kept
        self._tasks_run: set[str] = set()
        self._pid = os.getpid()

    @contextlib.contextmanager
    def alone(self, machine: bool) -> Iterator[None]:
        if os.getpid() != self._pid:  # a forked child must not use the channel
            yield
            return
        self.channel.send(Claimed(machine))
        has_neighbours = self.channel.receive()
        self._claims += 1
        try:
            if has_neighbours and self.device != "cpu":
                latency.wait_until_idle()
            yield
        finally:
            self._claims -= 1
            if not self._claims:
                self.channel.send(Released())

    def timed(self, timing: dict[str, Any]) -> None:
        self._timing = timing

    def run(self, spec: JobSpec) -> Ended:
        self._timing, ranks = {}, self.ranks if spec.on_all_ranks else ALONE
        if not (ranks.rank or fits(spec, ranks.size)):
            spec = _afresh(spec)
        ranks.begin(spec)
        try:
            with _output_to(spec):
                ended = self._attempt(spec, ranks)
        except OSError as error:  # the log could not be written
            ended = self._failure(error)
        if self._timing:
            self._self_timing.add(spec.task)
        if "out of memory" in (ended.error or "") and self._gpu_kept > self._gpu_loaded + LEAK_SHARE:
            leave_blameless()  # what earlier jobs kept may be the cause
        return replace(ended, timing=self._timing, retires=ended.retires or self._gpu_is_unusable(spec.task))

    def _attempt(self, spec: JobSpec, ranks: Ranks) -> Ended:
        try:
            trial, returned = self._call(spec, ranks)
            if trial.starts_again:
                obstacle = trial.continuation.obstacle
                print(f"Starting again from the first step, since {obstacle}.", file=sys.stderr)
                del trial
                self.captured.reset()
                return replace(self._attempt(_afresh(spec), ranks), continues=False, obstacle=obstacle)
            # After StopTrial, other ranks may be waiting for this one in the process group, so they are ended.
            is_cut = isinstance(returned, StopTrial) and ranks.size > 1
            if isinstance(returned, StopTrial) and not trial.stopped:
                info = json.loads(json.dumps(trial.info))
                return Ended(trial.metrics, stopped_itself=True, info=info, retires=is_cut)
            ranks = ALONE if is_cut else ranks
            while ranks.meet("end") is None:
                pass
            checkpoint = ranks.merged(trial.last_checkpoint())
            continues, obstacles = zip(*ranks.exchange((trial.saver.continues, trial.continuation.obstacle)))
            best = trial.saver.best.metrics if trial.saver.best else {}
            return Ended(
                None
                if trial.stopped or ranks.rank
                else trial.metrics | _named(returned, spec.metrics, trial.metrics) | best,
                complete=not trial.stopped,
                checkpoint=checkpoint,
                continues=all(continues),
                obstacle=next(filter(None, obstacles), None) if trial.saver.is_used else None,
                retires=is_cut,
                steps=trial.step,
                may_end_early=trial.may_end_early,
                info=json.loads(json.dumps(trial.info)),
            )
        except BaseException as error:  # sys.exit in a trial is its failure too
            return self._failure(error)
        finally:
            if os.getpid() != self._pid:  # a child that the trial forked has returned from the function
                os._exit(0)

    def _call(self, spec: JobSpec, ranks: Ranks) -> tuple[WorkerTrial, Any]:
        trial = WorkerTrial(spec, pickle.loads(spec.params), self.device, self.channel, ranks)
        ranks.join_group(spec.scratch)
        ranks.exchange(None)
        arguments = self.arguments[spec.task].select(trial.params | trial.fidelity, trial)
        claims = spec.alone and spec.task not in self._self_timing
        self.captured.prepare(spec.seed, repeat=spec.repeat > 0)
        with contextlib.closing(trial), self.alone(self.device == "cpu") if claims else contextlib.nullcontext():
            try:
                return trial, self.captured.functions[spec.task](**arguments)
            except (StopTrial, *loaded("optuna.exceptions", "TrialPruned")):
                return trial, StopTrial()

    def _failure(self, error: BaseException) -> Ended:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals is globals():  # our own frames are of no use to the reader
            frames = frames.tb_next
        text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
        with contextlib.suppress(OSError):
            print(text, file=sys.stderr)
        headline = f"{type(error).__name__}: {error}".strip().splitlines()[0]
        poisoned = self.device != "cpu" or isinstance(error, MemoryError) or "CUDA" in headline or "memory" in headline
        if self.ranks.size > 1:
            poisoned = True
            time.sleep(0 if self.ranks.rank else CAUSE_SECONDS)
        full = any(isinstance(e, OSError) and e.errno in DISK_FULL for e in (error, error.__context__))
        return Ended(
            error=f"{headline}\n{text}", misused=isinstance(error, UsageError), disk_full=full, retires=poisoned
        )

    def _gpu_share(self) -> float:
        """The share of the GPU's memory that is still allocated once all that can be freed has been."""
        torch = sys.modules.get("torch")
        if not torch or not torch.cuda.is_initialized():
            return 0.0
        self.captured.reset()  # a captured model may have been moved there
        gc.collect()
        torch.cuda.synchronize()  # raises if the context is poisoned
        torch.cuda.empty_cache()
        return torch.cuda.memory_allocated() / torch.cuda.mem_get_info()[1]

    def _gpu_is_unusable(self, task: str) -> bool:
        """A cache fills once, and a leak goes on growing."""
        try:
            share = self._gpu_share()
        except RuntimeError:
            return True
        if task not in self._tasks_run:
            self._tasks_run.add(task)
            self._gpu_kept = max(share, self._gpu_kept)
        return share > self._gpu_kept + LEAK_SHARE


def _afresh(spec: JobSpec) -> JobSpec:
    return replace(spec, restore=None, files=(), loop=None, start=0, scratch=spec.scratch / "again")


def leave_blameless() -> None:
    """After a death by SIGTERM, the driver tries the job again in a new worker."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)


def _named(returned: Any, wanted: tuple[str, ...], reported: Metrics) -> Metrics:
    """The metrics in a function's return value. A bare number is the one metric that it has left to give."""
    if isinstance(returned, Mapping):
        return sendable(returned)
    if returned is None:
        return {} if reported else dict.fromkeys(wanted)
    open_names = [name for name in wanted if name not in reported] or list(wanted)
    return sendable({open_names[0] if len(open_names) == 1 else "a bare value": returned})


@contextlib.contextmanager
def _output_to(spec: JobSpec) -> Iterator[None]:
    """Point the descriptors themselves at the job's log, so that native code and child processes follow."""
    idle = os.dup(1)
    try:
        with open(spec.log, "ab") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        yield
    finally:
        if os.name == "posix":
            _libc.fflush(None)
        os.dup2(idle, 1)
        os.dup2(idle, 2)
        os.close(idle)


_libc: Any = ctypes.CDLL(None) if os.name == "posix" else None
