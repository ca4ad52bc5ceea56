"""How the winner is trained on all rows.

The refit goes down the winner's curve in more and smaller steps, as time allows, which nearly always gains a little. If
the curve was still falling at its end, half of that stretch goes on following it further.
"""

import math
from dataclasses import dataclass

from integrations.boosting.training import Outcome
from tuner.space import Params

MOST_STRETCH, LEAST_RATE = 4.0, 0.01  # finer steps than these gain nothing
MARGIN = 1.15  # on the expected time


@dataclass(frozen=True)
class Refit:
    params: Params  # the library's
    outcome: Outcome
    growth: float  # all the rows, over those that it was validated with
    may_grow: bool  # False if more rounds might break a limit

    @property
    def _rounds(self) -> float:
        """More rows bear more rounds."""
        return self.outcome.rounds * (math.sqrt(self.growth) if self.may_grow else 1.0)

    @property
    def _least_seconds(self) -> float:
        return MARGIN * self._rounds * self.outcome.seconds_a_round * self.growth

    def _stretch(self, seconds: float) -> float:
        if not self.may_grow:
            return 1.0
        useful = math.inf if self.outcome.was_improving else self.params["learning_rate"] / LEAST_RATE
        return max(1.0, min(useful, MOST_STRETCH, seconds / self._least_seconds))

    def seconds(self, offered: float) -> float:
        """What it would take. That is more than is `offered` if even a plain refit takes more."""
        return self._stretch(offered) * self._least_seconds

    def within(self, seconds: float) -> tuple[Params, int]:
        """Its parameters and rounds."""
        stretch = self._stretch(seconds)
        finer = math.sqrt(stretch) if self.outcome.was_improving else stretch
        return self.params | {"learning_rate": self.params["learning_rate"] / finer}, round(stretch * self._rounds)
