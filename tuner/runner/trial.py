"""The handle that a tuned function gets."""

import contextlib
import math
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

from tuner.errors import UsageError
from tuner.runner.checkpoints.continuation import USE_STEPS, Variables, callers, site_of
from tuner.runner.checkpoints.saver import FollowerSaver, Saver
from tuner.runner.checkpoints.state import Stateful
from tuner.runner.messages import Channel, Checkpoint, JobSpec, Metrics, Reported, Saved
from tuner.runner.ranks import ALONE, Ranks


class StopTrial(BaseException):
    """Ends a job, from `trial.report` or `trial.stop`. `except Exception` lets it through."""


def unwrapped(value: Any) -> Any:
    """The one value of an array or a tensor that has just one; anything else as it is."""
    return value.item() if math.prod(getattr(value, "shape", [0])) == 1 else value


def sendable(metrics: Mapping[str, Any]) -> Metrics:
    """As plain values, since the driver would need torch, or even a GPU, to load a tensor."""
    values = {str(name): unwrapped(value) for name, value in metrics.items()}
    return {name: v if isinstance(v, str | int | float | None) else repr(v) for name, v in values.items()}


class Trial:
    """What a tuned function gets as `trial`. `Trial()` works outside any search, and is never stopped or restored.

    Attributes:
        params: The trial's parameters.
        fidelity: This job's level on each axis; on a resumable one, the top.
        device: "cpu", "cuda:0" or "mps".
        number: The trial's, as results show it. It stays the same across a pause.
        seed: The same for every job of a trial, and different for each trial and each repeat.
        rank, world_size: Under `devices_per_trial`, this process's place among the trial's; otherwise 0 and 1.
        stopped: Whether the tuner has ended this job early.
        step: The last step that `steps` gave.
        metrics: As last reported.
    """

    def __init__(
        self,
        params: Mapping[str, Any] | None = None,
        fidelity: Mapping[str, Any] | None = None,
        device: str = "cpu",
        number: int = 0,
        *,
        top: int | None = None,
        seed: int = 0,
    ) -> None:
        self.params = dict(params or {})
        self.fidelity = dict(fidelity or {})
        self.device, self.number, self.seed = device, number, seed
        self.metrics: Metrics = {}
        self.rank, self.world_size = 0, 1
        self.stopped = False
        self.step: int | None = None
        self.info: dict[str, Any] = {}  # JSON values to keep with the job's result
        self.may_end_early = False  # by a rule of the function's own
        self._top = top
        self._folder: tempfile.TemporaryDirectory | None = None
        self._has_steps = self._step_has_report = False

    @property
    def start(self) -> int:
        """The steps that the restored checkpoint has done, or 0."""
        return 0

    @property
    def checkpoint_dir(self) -> Path:
        """A folder for the function's own files, which are saved with the trial. Its path differs between jobs."""
        self._folder = self._folder or tempfile.TemporaryDirectory()
        return Path(self._folder.name)

    def keep(self, **objects: Stateful) -> None:
        """Save these objects with the trial, and restore them now if it is being continued.

        Args:
            **objects: Anything with `state_dict` and `load_state_dict`, such as a model, an optimiser or a schedule.
        """
        for name, kept in objects.items():
            if not (hasattr(kept, "state_dict") and hasattr(kept, "load_state_dict")):
                raise TypeError(f"trial.keep({name}=...) needs an object with state_dict and load_state_dict")

    def steps(self) -> Iterator[int]:
        """1 to the top of the resumable axis, or on from a checkpoint. It ends early when the tuner stops the job."""
        if self._top is None:
            raise UsageError("trial.steps() needs a training function with a Fidelity(..., resumable=True) axis")
        if self._has_steps:
            raise UsageError(
                "trial.steps() was called twice, but a trial has one count of steps. "
                "For folds, put the loop over folds inside it, and report their mean"
            )
        self._has_steps = True
        return self._count(self._top)

    def _count(self, top: int) -> Iterator[int]:
        for step in range(self._begin_steps() + 1, top + 1):
            self.step, self._step_has_report = step, False
            yield step
            if not self._end_step():
                return

    def _begin_steps(self) -> int:
        return 0

    def _end_step(self) -> bool:
        """Whether to go on."""
        return not self.stopped

    def stop(self) -> NoReturn:
        """End the trial as stopped, not failed. It is never taken up again, and the search steers away from it."""
        raise StopTrial

    def begin_loop(self, variables: Variables) -> None:
        """For a framework's callback: its loop begins now, and has this state besides what the framework restores."""

    def report(self, step: Any = None, metrics: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        """Give the metrics of a step: `report(loss=0.2)` inside `steps()`, or `report(epoch, loss=0.2)` outside it.

        Args:
            step: The number of steps done, counted from 1. Leave it out inside `steps()`.
            metrics, **named: The metrics, as a mapping or as keywords. Several calls in a step of `steps()` add up.

        Raises:
            StopTrial: Outside `steps()`, when the tuner stops the job.
        """
        if isinstance(step, Mapping) and metrics is None:
            step, metrics = None, step
        if (metrics is not None and not isinstance(metrics, Mapping)) or (step is not None and not (metrics or named)):
            raise TypeError("trial.report takes its metrics by name, as in trial.report(loss=value)")
        if step is not None and step != int(step):
            raise TypeError(f"trial.report takes a whole number of steps, not {step!r}")
        given = sendable({**(metrics or {}), **named})
        if self.step is None:
            if step is None and self._top is not None:
                raise UsageError(f"trial.report needs the number of steps done. Or: {USE_STEPS}")
            self._report_step(None if step is None else int(step), given)
        elif step not in (None, self.step):
            raise UsageError(f"trial.report got step {step} in step {self.step} of trial.steps(); leave the step out")
        elif not self.stopped:
            self.metrics = (self.metrics if self._step_has_report else {}) | given
            self._step_has_report = True

    def _report_step(self, step: int | None, metrics: Metrics) -> None:
        self.metrics = metrics


class WorkerTrial(Trial):
    """A trial inside a worker, in touch with the driver."""

    def __init__(self, spec: JobSpec, params: Mapping[str, Any], device: str, channel: Channel, ranks: Ranks) -> None:
        super().__init__(params, spec.fidelity, device, spec.number, top=spec.top, seed=spec.seed)
        self._ranks, self.rank, self.world_size = ranks, ranks.rank, ranks.size
        self.saver = FollowerSaver(spec, self._give_up, self.rank) if self.rank else Saver(spec, self._give_up)
        if self.world_size > 1 and not self.rank:
            self.saver.copy_files()  # before any other rank looks for them
        self.continuation = self.saver.continuation
        self.scratch = spec.scratch  # for this job alone, and removed after it however it ends
        self.starts_again = False  # the checkpoint can't be continued
        self._spec, self._channel = spec, channel
        self._reported = spec.start
        self._baseline: Any = None  # where a report before the first step came from
        self._at_stop: list[Checkpoint | None] = []

    @property
    def start(self) -> int:
        self.saver.read_start = True
        self._expect_loop()
        return self._spec.start

    @property
    def checkpoint_dir(self) -> Path:
        self._expect_loop()
        return self.saver.files()

    def _expect_loop(self) -> None:
        if not self._has_steps:
            self.continuation.expect_loop()

    def keep(self, **objects: Stateful) -> None:
        super().keep(**objects)
        self.saver.keep(objects)

    def begin_loop(self, variables: Variables) -> None:
        self.continuation.enter(variables)

    def _give_up(self) -> None:
        self.starts_again = self.stopped = True
        raise StopTrial

    def _begin_steps(self) -> int:
        self.saver.uses_steps = True
        with contextlib.suppress(StopTrial):
            self.continuation.enter_steps()
        if any(self._ranks.meet("steps", self.starts_again) or [self.starts_again]):
            self._give_up()
        return self._spec.start

    def _end_step(self) -> bool:
        """The job stops between two passes, and is saved before any code after the loop can change it."""
        if not (reports := self._ranks.meet("step", (self._step_has_report, self.metrics))):
            return False
        self._step_has_report, self.metrics = reports[0]
        if self.step and self._step_has_report and not self._send(self.step, may_stop=True, ranks=self._ranks):
            self.saver.check_weights()
            self._at_stop.append(self.saver.save())
        return not self.stopped

    def _report_step(self, step: int | None, metrics: Metrics) -> None:
        if self.world_size > 1:  # only rank 0 is seen here, and the others are ended wherever they are
            self.continuation.obstacle = f"a trial on several devices continues only in trial.steps(). {USE_STEPS}"
        if self.stopped:  # the function swallowed the first one
            raise StopTrial
        self.metrics = metrics
        if self._top is None or step is None or self.rank:
            return
        if not 0 <= step <= self._top:
            raise UsageError(f"trial.report got step {step}, but the resumable axis ends at {self._top}")
        frames, start = callers(), self._spec.start
        site, is_first = site_of(frames), self._reported == start
        if self._baseline == site or (is_first and self.continuation.counts_from_zero(step)):
            raise UsageError(
                "trial.report takes the number of steps done, which counts from 1, but this loop reports from 0. "
                f"Report epoch + 1. Or: {USE_STEPS}"
            )
        if is_first and (step == 0 or (step == start and self.continuation.awaits_loop)):
            self._baseline = site
            if not start:
                self._channel.send(Reported(0, metrics, waits=False))
            return
        if is_first and step <= start:
            self.continuation.obstacle = f"the loop does not begin at trial.start. {USE_STEPS}"
            self._give_up()
        if step < self._reported:
            raise UsageError(
                f"trial.report got step {step} after step {self._reported}, but a trial has one count of steps. "
                "For folds, put the loop over folds inside the loop over steps, and report their mean"
            )
        self.continuation.see_report(frames, site)
        # Until one trial has completed, a nested loop is not stopped, so that steps which restart in a fold are seen.
        if not self._send(step, may_stop=self._spec.has_completed or not self.continuation.is_nested, ranks=ALONE):
            raise StopTrial

    def _send(self, step: int, may_stop: bool, ranks: Ranks) -> bool:
        """Whether to go on."""
        previous, self._reported = self._reported, step
        self.saver.reach(step)
        metrics = self._judged(step)
        wanted = [value for name, value in metrics.items() if name in self._spec.metrics]
        is_flawed = any(not isinstance(value, int | float) or not math.isfinite(value) for value in wanted)
        waits = is_flawed or (may_stop and any(previous < check <= step for check in self._spec.checks))
        if not self.rank:
            self._channel.send(Reported(step, metrics, waits))
        stops = waits and not self.rank and not self._channel.receive()
        self.stopped, saves = ranks.exchange((stops, self.saver.is_due))[0]
        if self.stopped:
            self.saver.note_loop()
        elif saves and (checkpoint := ranks.merged(self.saver.save_in_passing())) and not self.rank:
            self._channel.send(Saved(checkpoint))
        return not self.stopped

    def _judged(self, step: int) -> Metrics:
        return self.saver.best.see(step, self.metrics) if self.saver.best else self.metrics

    def close(self) -> None:
        """The function is over, however it ended."""
        if self.step and self._step_has_report and self._reported < self.step and not self.rank:  # it left in mid-pass
            self._channel.send(Reported(self.step, self._judged(self.step), waits=False))
        self.may_end_early |= bool(self.continuation.loop and self.continuation.loop.has_exit)
        self.continuation.close()

    def last_checkpoint(self) -> Checkpoint | None:
        if self._at_stop:
            return self._at_stop[0]
        self.saver.check_weights()
        return self.saver.save_last(complete=not self.stopped)
