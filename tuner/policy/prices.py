"""What work costs, how much that should count, and how much is left to spend."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from tuner.policy.context import Context
from tuner.policy.records import Evaluation
from tuner.space import Array

# Both powers come from trials in the arena. A result's value is a one-step estimate, which is too kind to the
# very cheapest runs; and cheap settings teach the most while there is budget left to use the lesson.
SHARE_POWER = 0.8  # of a job's share of a full training
SETTING_POWER = 1.0  # of the setting's full cost, at the start; it falls to 0 with the budget
SCREENING_SHARE = 0.05  # the assumed cost of screening a setting, against training it, where costs don't count
# Each rejection in a row raises the chance of passing to a higher power. A rejection teaches the objective's model
# nothing, so the improvement that it expects past the limit would otherwise draw measurements there without end.
CAUTION_PER_REJECTION = 0.15


class Prices:
    """All in logarithms, but for `left`."""

    def __init__(self, context: Context, judged: Evaluation | None = None) -> None:
        self.context, self.history, self.problem, self._judged = context, context.history, context.problem, judged
        self._power = SETTING_POWER * (1 - (0.5 if context.progress is None else context.progress))

    def costs(self, rows: Array, work: Array) -> tuple[Array, Array]:
        """Of `work` on each row, and of training it in full."""
        if not self.context.counts_cost:
            return np.zeros(len(rows)), np.zeros(len(rows))
        return self.context.beliefs.cost(self.problem.main).log_costs(rows, work)

    def price(self, cost: Array, full: Array) -> Array:
        return SHARE_POWER * (cost - full) + self._power * full

    def with_screening(self, cost: Array, passes: Array) -> Array:
        """Adds the measurements that it takes to find one setting that passes, given the chance of passing."""
        screening = cost + math.log(SCREENING_SHARE) if self._screening is None else self._screening
        caution = 1 + CAUTION_PER_REJECTION * self.history.rejected_in_a_row
        return np.logaddexp(cost, screening - caution * passes)

    @cached_property
    def _screening(self) -> float | None:
        tables = [self.history.costs[task].array[-50:, 1] for task in self.problem.side_tasks]
        total = sum(float(table.mean()) for table in tables if len(table))
        return math.log(total) if total and self.context.counts_cost else None

    @cached_property
    def left(self) -> float:
        """What one job may still cost. Past the budget there is no end in sight."""
        context, history = self.context, self.history
        left = math.inf if context.time_left is None else context.time_left
        if context.budget is not None:
            spent, jobs = history.spent, [e for _, e in sorted(history.running.items())]
            if under_way := [e for e in jobs if e.step > e.start and history.settings[e.setting].modelled]:
                work = np.array([history.work(e.target, e.start, e.step) for e in under_way])
                spent += np.exp(self.costs(history.rows.array[[e.setting for e in under_way]], work)[0]).sum()
            if spent < context.budget:
                left = min(left, (context.budget - spent) / (len(jobs) + (self._judged is None)))
        return max(left, 1e-9)
