"""What a history is made of."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tuner.space import Params
from tuner.space.problem import Levels

Metrics = dict[str, Any]


STOPPED_ITSELF = "The function stopped its own trial"  # as a job's error


@dataclass(eq=False, slots=True)
class Evaluation:
    """One job: a task done on a trial, from step `start` towards the fidelity `target`."""

    number: int
    setting: int
    task: str
    target: Levels
    start: int = 0
    levels: Levels = field(default_factory=dict)  # the fidelity reached
    curve: list[tuple[int, Metrics]] = field(default_factory=list)
    metrics: Metrics = field(default_factory=dict)
    cost: float | None = None
    error: str | None = None
    done: bool = False
    began: float = 0.0  # seconds since the epoch; for reports, never for decisions
    ended: float | None = None
    info: dict[str, Any] = field(default_factory=dict)
    version: int = 0  # of the code and data that it ran on

    @property
    def stopped_itself(self) -> bool:
        """The models take that for a failure, and the user doesn't."""
        return self.error == STOPPED_ITSELF

    @property
    def step(self) -> int:
        return self.curve[-1][0] if self.curve else self.start

    @property
    def is_continued(self) -> bool:
        """A job that reported steps up to its start had no checkpoint, and paid for them all."""
        return self.start > 0 and not (self.curve and self.curve[0][0] <= self.start)


@dataclass(eq=False, slots=True)
class Setting:
    """One trial: a configuration, and the jobs on it."""

    index: int
    params: Params
    inside: bool  # False for a result from before the space was changed
    modelled: bool  # whether the domain can encode it for the models
    abandoned: bool = False  # a job on it was cut off, and its code or data has changed since
    trainings: list[Evaluation] = field(default_factory=list)
    outdated: list[Evaluation] = field(default_factory=list)  # jobs of any task, whose code or data has changed since
    # Side task -> its evaluations. Trials that a task can't tell apart share one list.
    measurements: dict[str, list[Evaluation]] = field(default_factory=dict)
