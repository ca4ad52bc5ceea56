"""What a finished Optuna trial means to the engine."""

import math
from collections.abc import Mapping
from typing import Any

from optuna.trial import FrozenTrial, TrialState


def limits_of(trial: FrozenTrial) -> dict[str, float]:
    """Minus infinity meets a constraint, but the engine would take it for a failed measurement."""
    return {name: -1.0 if value == -math.inf else value for name, value in trial.constraints.items()}


def broken_by(trial: FrozenTrial) -> set[str]:
    return {name for name, value in trial.constraints.items() if value > 0}


def duration_of(trial: FrozenTrial) -> float:
    return max(trial.duration.total_seconds(), 0.0) if trial.duration else 0.0


def error_of(trial: FrozenTrial) -> str | None:
    """Why a trial counts as a failure, which the search learns to avoid."""
    if trial.state == TrialState.FAIL:
        return "failed in Optuna"
    if trial.state == TrialState.PRUNED and not trial.intermediate_values:
        return "pruned without a report"
    return None


class Records:
    """The best values that complete trials had at each step."""

    def __init__(self, sign: int) -> None:
        self._sign = sign
        self._best: dict[Any, float] = {}  # the key None holds final values
        self._last_steps: set[int] = set()

    def learn(self, trial: FrozenTrial) -> None:
        if trial.state == TrialState.COMPLETE:
            self._last_steps |= set(sorted(trial.intermediate_values)[-1:])
            values: Mapping[Any, float] = {**trial.intermediate_values, None: trial.values[0]}
            for step, value in values.items():
                if self._sign * value < self._best.get(step, math.inf):
                    self._best[step] = self._sign * value

    def beaten_by(self, trial: FrozenTrial) -> bool:
        step = max(trial.intermediate_values)
        return self._sign * trial.intermediate_values[step] < self._best.get(step, self._best.get(None, -math.inf))

    def may_be_final(self, trial: FrozenTrial) -> bool:
        """Whether to prune now might throw a finished result away: others ended here, or it would be the best."""
        step = max(trial.intermediate_values)
        return step in self._last_steps or self._sign * trial.intermediate_values[step] < self._best.get(
            None, -math.inf
        )
