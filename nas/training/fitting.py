"""From networks to a finished model: they train side by side, and are then joined and calibrated."""

from __future__ import annotations

import contextlib
import copy
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nas.data import Data
from nas.graphs.architecture import Architecture
from nas.graphs.reshaping import side_by_side
from nas.models.export import replacing
from nas.models.model import Model
from nas.models.predictor import average
from nas.training.metrics import Metric
from nas.training.recipe import Recipe
from nas.training.trainer import Trainer
from tuner.runner.checkpoints.state import STATE_FILE, load_state, save_state
from tuner.space import Array

SAVE_EVERY = 20.0  # seconds, which is what a kill can cost
_CALIBRATE_AT = 0.9  # of a CNN's schedule: near enough to the end, and early enough to learn the held-out images
_HELD_OUT, _HELD_OUT_RARE = 300, 40  # images that fix a temperature to a tenth; with this many of the rarest class
_FOLDS, _LARGEST_FOLD = 8, 3000  # each MLP holds out its own eighth, so that together they learn every row
TEACHER_SHARE = 0.4  # of the time; the students learn from the labels until the teacher is ready


class Member(NamedTuple):
    architecture: Architecture
    recipe: Recipe
    parent: Model | None = None


class Fitted(NamedTuple):
    """`outputs` are calibrated, and are of examples `y` that the networks had not yet trained on."""

    model: Model
    epochs: int
    outputs: Array
    y: Array


@dataclass
class BestEpoch:
    """The weights with the least held-out loss so far."""

    loss: float = math.inf
    weights: dict[str, Tensor] = field(default_factory=dict)

    def consider(self, model: Model, metric: Metric, x: Tensor, y: Tensor) -> None:
        if (loss := float(metric.losses(model.outputs_for(x).cpu().numpy(), y.cpu().numpy()).mean())) < self.loss:
            self.loss, self.weights = loss, copy.deepcopy(model.state_dict())

    def restore(self, model: Model) -> None:
        model.load_state_dict(self.weights or model.state_dict())

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


@dataclass
class _Progress(BestEpoch):
    done: float = 0.0
    epochs: int = 0
    outputs: Tensor | None = None  # views x held-out examples x outputs


@contextlib.contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@dataclass
class Fitting:
    """Each member has a thread, and its share of the cores or a GPU."""

    members: Sequence[Member]
    data: Data
    metric: Metric
    epochs: int  # at most
    devices: Sequence[str]
    cores: int
    seed: int
    mirrored: bool = False
    teacher: Member | None = None
    folder: Path | None = None  # for the state of an interrupted fitting
    tick: Callable[[], None] = lambda: None  # called now and then, in the caller's thread

    def run(self, seconds: float) -> Fitted:
        deadline, everyone = time.monotonic() + seconds, [*self.members, *filter(None, [self.teacher])]
        self._pool = self.data.with_validation_in_train()
        self._held = self._held_out()
        self._trainers = [self._trainer(index, member) for index, member in enumerate(everyone)]
        with torch_threads(max(self.cores // len(everyone), 1)), ThreadPoolExecutor(len(everyone)) as threads:
            try:
                running = [threads.submit(self._train, index, deadline) for index in range(len(everyone))]
                while not all(each.done() for each in running):
                    for each in wait(running, SAVE_EVERY, FIRST_EXCEPTION).done:
                        each.result()
                    self.tick()
            finally:
                for trainer in self._trainers:
                    trainer.halted = True
        return self._joined([each.result() for each in running[: len(self.members)]])

    def _held_out(self) -> int:
        rows = len(self._pool.train.y)
        if self.data.schema.family == "mlp":
            return min(max(rows // _FOLDS, 1), _LARGEST_FOLD)
        # Only validation examples, since a member's parent has trained on the others.
        most = len(self.data.validation.y) if self.data.validation else rows // 5
        rarest = 1.0 if self.metric.prior is None else self.metric.prior.min()
        return min(max(_HELD_OUT, math.ceil(_HELD_OUT_RARE / rarest)), most)

    def _trainer(self, index: int, member: Member) -> Trainer:
        trainer = Trainer(
            member.architecture,
            self._pool,
            self.epochs,
            rows=len(self._pool.train.y) - self._held,
            recipe=member.recipe,
            device=self.devices[index % len(self.devices)],
            seed=self.seed + index,
            parent=member.parent,
        )
        trainer.first = index * self._held if self.data.schema.family == "mlp" else 0
        return trainer

    def _examples(self, trainer: Trainer) -> tuple[Tensor, Tensor]:
        """Those that come just before its first row."""
        rows = range(trainer.first - self._held, trainer.first)
        x, y = (torch.from_numpy(array.take(rows, axis=0, mode="wrap")) for array in self._pool.train)
        return x, y

    def _train(self, index: int, deadline: float) -> _Progress:
        trainer, progress, saved = self._trainers[index], _Progress(), time.monotonic()
        (x, y), stops_early = self._examples(trainer), self.data.schema.family == "mlp"
        kept: dict[str, Any] = {"model": trainer.model, "optimizer": trainer.optimizer, "progress": progress}
        folder = self.folder and self.folder / str(index)
        if folder and (folder / STATE_FILE).exists():
            load_state(folder, kept)

        def train(until: float, share: float = 1.0) -> None:
            nonlocal saved
            seconds = max(share * (deadline - time.monotonic()), 1e-3)
            for state in trainer.timed_epochs(seconds, progress.done, progress.epochs, until=until):
                progress.done, progress.epochs = state
                if stops_early:
                    progress.consider(trainer.model, self.metric, x, y)
                if folder and time.monotonic() > saved + SAVE_EVERY:
                    with replacing(folder / STATE_FILE) as draft:
                        save_state(draft.parent, kept)
                    saved = time.monotonic()

        if index == len(self.members):
            train(1.0, TEACHER_SHARE)
            for student in self._trainers[:index]:
                student.teacher = trainer.model.eval()
            return progress
        if progress.outputs is None:
            train(1.0 if stops_early else _CALIBRATE_AT)
            progress.restore(trainer.model)
            progress.outputs = torch.stack([trainer.quick_outputs(v) for v in [x, *[x.flip(-2)] * self.mirrored]])
        trainer.rows = len(self._pool.train.y)
        train(1.0)
        return progress

    def _joined(self, progress: list[_Progress]) -> Fitted:
        trainers, schema = self._trainers[: len(progress)], self.data.schema
        model = Model(side_by_side([member.architecture for member in self.members]), schema, self.mirrored)
        blocks = [block for trainer in trainers for block in trainer.model.network.blocks[1:]]
        for own, trained in zip(model.network.blocks[1:], blocks, strict=True):
            own.load_state_dict(trained.state_dict())
        for name, buffer in model.named_buffers(recurse=False):
            buffer.copy_(trainers[0].model.get_buffer(name))
        held = [each.outputs for each in progress if each.outputs is not None]
        if schema.family == "mlp":
            outputs, y = torch.cat(held, dim=1)[0], torch.cat([self._examples(trainer)[1] for trainer in trainers])
        else:
            outputs = torch.stack([average(list(view), model.classifies) for view in zip(*held)]).mean(dim=0)
            y = self._examples(trainers[0])[1]
        values = outputs.numpy()
        if model.classifies:
            calibration = self.metric.calibration(values, y.numpy())
            calibration.apply(model)
            values = calibration.of(values)
        epochs = min(max(each.epochs for each in progress), self.epochs)
        return Fitted(model.to(self.devices[0]).eval(), epochs, values, y.numpy())
