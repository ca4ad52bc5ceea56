"""What the engine needs of an acquisition."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from tuner.acquisition.context import Context
from tuner.space import Params, Score


class Acquisition:
    """Chooses a new trial. Write `score`, or `propose` to search in a way of your own. It holds options only."""

    needs_model: ClassVar[bool] = True  # if so, it is asked only after the initial design
    needs_gp: ClassVar[bool] = False  # whether it uses more of a posterior than the interface gives
    chooses_rung: ClassVar[bool] = False  # whether it also sets `state.entry_rung`
    uses_prior: ClassVar[bool] = False  # whether related runs steer it, so that a smaller initial design will do

    @property
    def serves_several_objectives(self) -> bool:
        return not self.needs_gp

    def score(self, context: Context) -> Score:
        """A function from rows to what each is worth; higher is better."""
        raise NotImplementedError

    def propose(self, context: Context) -> Params | None:
        """A configuration that `context.admit` accepts, or None if there is none."""
        return context.maximize(self.score(context))


@dataclass(frozen=True)
class RandomSearch(Acquisition):
    """Uniform draws, never the same twice."""

    needs_model = False

    def propose(self, context: Context) -> Params | None:
        return context.problem.domain.draw(context.rng, context.admit, context.fixed)
