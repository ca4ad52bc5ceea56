"""What workers do with a network: measure it against the limits, and train it."""

from __future__ import annotations

import dataclasses
from typing import Any, cast

import numpy as np
import torch

from nas.graphs.architecture import Architecture
from nas.searching.plan import Plan
from nas.searching.request import Request
from nas.searching.winner import LOSSES
from nas.sizing.limits import LATENCY, counts
from nas.spaces.interface import SearchSpace
from nas.training.fitting import BestEpoch
from nas.training.trainer import Trainer
from tuner.runner import Trial

_PARTS = 50  # of the validation split, whose mean losses are stored for paired comparisons


def _network(space: SearchSpace | None, candidate: Any) -> Architecture:
    return cast(Architecture, space.graph(candidate) if space else candidate)


class Measure:
    def __init__(self, request: Request) -> None:
        self.schema, self.limits, self.space = request.data.schema, request.limits, request.space

    def __call__(self, trial: Trial, architecture: Any) -> dict[str, float]:
        network = _network(self.space, architecture)
        limits = self.limits
        if limits.device != "cpu" and trial.device != "cpu":  # a worker has one GPU, under a number of its own
            limits = dataclasses.replace(limits, device=None)
        return {LATENCY: limits.time(network, self.schema, trial.device), **counts(network, self.schema)}


class Train:
    """A short schedule, with its decay: part of a long one ranks networks by how fast they start."""

    def __init__(self, request: Request, plan: Plan, seed: int) -> None:
        self.request, self.plan, self.seed = request.for_workers(), plan, seed

    def __call__(self, trial: Trial, architecture: Any, epochs: int, rows: int | None = None) -> None:
        request, plan, network = self.request, self.plan, _network(self.request.space, architecture)
        # One seed for all, so that networks are compared on the same batches.
        trainer = Trainer(
            network,
            request.data,
            epochs,
            rows=rows or plan.rows,
            recipe=request.recipe(network, trial.device, trial.params, flip=bool(plan.flip)),
            device=trial.device,
            seed=self.seed,
            parent=request.start,
        )
        assert request.data.validation
        (x, y), best = (torch.from_numpy(array) for array in request.data.validation), BestEpoch()
        trial.keep(model=trainer.model, optimizer=trainer.optimizer, **({"best": best} if plan.stops_early else {}))
        for epoch in trial.steps():
            trainer.train_epoch(epoch - 1)
            if plan.stops_early:
                best.consider(trainer.model, request.metric, x, y)
            if epoch == epochs:
                best.restore(trainer.model)
            if epoch == epochs or not epoch % plan.report_every:
                trial.report(self._scores(trial, trainer, x, y.numpy(), is_last=epoch == epochs))

    def _scores(
        self, trial: Trial, trainer: Trainer, x: torch.Tensor, y: np.ndarray, is_last: bool
    ) -> dict[str, float]:
        """After calibration, or the loss would mostly show how confident a recipe makes a network."""
        metric, outputs, offsets = self.request.metric, trainer.quick_outputs(x).numpy(), np.zeros(1)
        if trainer.model.classifies:
            calibration = metric.calibration(outputs, y)
            outputs, offsets = calibration.of(outputs), calibration.offsets
            if is_last:
                calibration.apply(trainer.model)
        parts = np.array_split(metric.losses(outputs, y), min(_PARTS, len(y)))
        trial.info[LOSSES] = [float(f"{part.mean():.5g}") for part in parts]
        return metric.scores(outputs, y, offsets)
