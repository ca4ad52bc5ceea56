"""The baseline."""

from __future__ import annotations

from dataclasses import dataclass

from tuner.policy.context import Context
from tuner.policy.method import Method
from tuner.space import Params


@dataclass(frozen=True, kw_only=True)
class Random(Method):
    """Uniform draws, never the same twice, at full fidelity."""

    needs_objective = False

    def is_informed(self, context: Context) -> bool:
        return True

    def choose(self, context: Context) -> Params | None:
        return context.problem.domain.draw(context.rng, context.admit, context.fixed)
