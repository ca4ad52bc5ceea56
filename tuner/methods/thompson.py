"""Thompson sampling: go where one plausible function is best."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tuner.methods.modelled import Modelled, believing, objective
from tuner.models import GP
from tuner.models.draws import draw_function
from tuner.policy import Context
from tuner.policy.beliefs import Belief
from tuner.policy.feasibility import limits
from tuner.policy.refine import peak
from tuner.space import Array, Params, Problem, Score

INFEASIBLE = -1e3  # below the score of any setting that meets the drawn limits


def drawn_excess(limited: list[tuple[Belief, int]], rng: np.random.Generator, quick: bool = False) -> Score:
    """By how much one draw of each limited metric breaks its limit, summed."""
    drawn = [(draw_function(belief.gp, rng, quick), belief.limit, sign) for belief, sign in limited]
    return lambda rows: sum((np.maximum(s * (f(rows) - limit), 0.0) for f, limit, s in drawn), np.zeros(len(rows)))


def drawn_score(gp: GP, limited: list[tuple[Belief, int]], rng: np.random.Generator, quick: bool = False) -> Score:
    """Minus one drawn objective where every drawn limit is met; elsewhere, lower the more they are broken."""
    function, broken = draw_function(gp, rng, quick), drawn_excess(limited, rng, quick)

    def score(rows: Array) -> Array:
        excess = broken(rows)
        return np.where(excess > 0, INFEASIBLE - excess, -function(rows))

    return score


@dataclass(frozen=True, kw_only=True)
class TS(Modelled):
    """Each job gets a draw of its own, so parallel jobs differ without knowing of each other."""

    pending: str = "ignore"  # or "believe": narrow the draws around running jobs

    def check(self, problem: Problem) -> None:
        super().check(problem)
        self.require_among("pending", ("ignore", "believe"))

    def choose(self, context: Context) -> Params | None:
        beliefs = self.worlds(context)[int(context.rng.integers(self.mcmc)) if self.mcmc else 0]
        gp = objective(beliefs).gp
        gp = believing(gp, context) if self.pending == "believe" else gp
        return peak(context, drawn_score(gp, limits(beliefs), context.rng))
