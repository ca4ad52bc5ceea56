"""What the user has told the sampler and its pruner."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Literal

from optuna.trial import FrozenTrial

from integrations.optuna.outcomes import duration_of
from tuner.history.related import RelatedRun
from tuner.methods import Method
from tuner.space.dimensions import is_number

Cost = Literal["duration"] | Callable[[FrozenTrial], float] | None


@dataclass(frozen=True)
class Options:
    method: Method
    cost: Cost = None
    budget: float | None = None
    related: tuple[RelatedRun, ...] = ()
    prunes: bool = False  # whether there is a TunerPruner
    max_step: int | None = None
    min_step: int | None = None

    def __post_init__(self) -> None:
        if not (self.cost in (None, "duration") or callable(self.cost)):
            raise ValueError(f'cost must be "duration" or a function of a finished trial, not {self.cost!r}')
        if self.budget is not None and not (is_number(self.budget) and self.budget > 0):
            raise ValueError(f"budget must be a positive number, not {self.budget!r}")
        for name, step in (("max_step", self.max_step), ("min_step", self.min_step)):
            if step is not None and not (isinstance(step, Integral) and step >= 1):
                raise ValueError(f"{name} must be a whole number, 1 or more, not {step!r}")
        if self.max_step and self.min_step and self.min_step > self.max_step:
            raise ValueError(f"min_step={self.min_step} is above max_step={self.max_step}")

    def cost_of(self, trial: FrozenTrial) -> float:
        if not callable(self.cost):
            return duration_of(trial)
        if not (is_number(cost := self.cost(trial)) and cost >= 0):
            raise ValueError(f"cost= gave {cost!r} for trial {trial.number}; it must give a number, 0 or more")
        return cost
