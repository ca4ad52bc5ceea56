"""The user's limits, and timing a network in the runtime that will serve it."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import torch

import tuner
from nas.data import Schema
from nas.graphs.architecture import Architecture
from nas.graphs.counts import count_flops, count_parameters
from nas.models import export
from nas.models.model import Model
from tuner.runner.driver.confirm import MEASUREMENTS, NEAR
from tuner.runner.trial import unwrapped
from tuner.runner.workers.devices import slots_for
from tuner.space.dimensions import is_number

LATENCY = "latency_ms"
_TIMING_SECONDS = 0.03  # short, since other workers pause during a timing; a winner near the limit is timed again

Runtime = str | Callable[[Model], float]


def counts(architecture: Architecture, schema: Schema, mirrored: bool = False) -> dict[str, int]:
    network = architecture, schema.input_shape, schema.outputs
    return {"parameters": count_parameters(*network), "flops": count_flops(*network) * (1 + mirrored)}


@dataclass(frozen=True)
class Limits:
    latency_ms: float | None = None
    parameters: float | None = None
    flops: float | None = None
    batch_size: int = 1  # that latency is timed with
    device: str | None = None  # that it is timed on; None is the worker's
    runtime: Runtime = "torch"

    def __post_init__(self) -> None:
        for name in (LATENCY, "parameters", "flops"):
            if (value := getattr(self, name)) is not None and not (is_number(value) and value > 0):
                raise ValueError(f"max_{name} must be a positive number, not {value!r}")
        if not (isinstance(self.batch_size, Integral) and self.batch_size > 0):
            raise ValueError(f"latency_batch_size must be a positive whole number, not {self.batch_size!r}")
        if not callable(self.runtime) and self.runtime not in ("torch", "onnx"):
            raise ValueError(f'runtime must be "torch", "onnx" or a function that times a model, not {self.runtime!r}')
        if self.runtime == "onnx":
            export.require_onnx()
            if self.device not in (None, "cpu"):
                raise ValueError('runtime="onnx" is timed on the CPU; for another device, give a function as runtime')
        try:
            slots_for([self.device or "cpu"])
        except ValueError as error:
            raise ValueError(f"latency_device={self.device!r} can't be used: {error}") from None

    @property
    def runtime_name(self) -> str:
        if isinstance(self.runtime, str):
            return self.runtime
        return f"the function {getattr(self.runtime, '__name__', type(self.runtime).__name__)}"

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "runtime"}

    def excess(self, architecture: Architecture, schema: Schema, mirrored: bool = False) -> str | None:
        """The limit on a count that a network breaks, if any."""
        for name, count in counts(architecture, schema, mirrored).items() if self.parameters or self.flops else ():
            if (most := getattr(self, name)) and count > most:
                return f"{count:,} {name}, above max_{name}={most:,.0f}"
        return None

    def time(self, architecture: Architecture, schema: Schema, device: str, mirrored: bool = False) -> float:
        with torch.random.fork_rng(devices=[]):
            model = Model(architecture, schema, mirrored).eval()
        for buffer in model.buffers(recurse=False):
            buffer.add_(0.5)  # a runtime would leave out products with 1 and sums with 0, which training changes
        if self.runtime == "onnx":
            example = model.example(self.batch_size)
            session, inputs = export.onnx_session(export.as_onnx(model, example)), {"input": example.numpy()}
            return tuner.latency_ms(session.run, None, inputs, seconds=_TIMING_SECONDS)
        model.to(self.device or device)
        if isinstance(self.runtime, str):
            return tuner.latency_ms(model, model.example(self.batch_size), seconds=_TIMING_SECONDS)
        if not (is_number(found := unwrapped(self.runtime(model))) and found > 0):
            raise ValueError(f"{self.runtime_name} must return a model's latency in milliseconds, not {found!r}")
        return float(found)

    def confirmed(self, architecture: Architecture, schema: Schema, device: str, mirrored: bool = False) -> float:
        """`time`, but the median of several where noise could decide whether the limit is met."""
        times = [self.time(architecture, schema, device, mirrored)]
        if self.latency_ms and abs(times[0] / self.latency_ms - 1) < NEAR:
            times += [self.time(architecture, schema, device, mirrored) for _ in range(MEASUREMENTS - 1)]
        return statistics.median(times)

    def is_fast(self, latency_ms: float) -> bool:
        return self.latency_ms is None or latency_ms <= self.latency_ms
