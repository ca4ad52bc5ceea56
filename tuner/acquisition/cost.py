"""What work costs, how much that should count, and how much is left to spend."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from tuner.acquisition.context import Context
from tuner.space import Array


class Budget:
    """Costs and penalties are logarithms; `left` is not."""

    def __init__(self, context: Context) -> None:
        self.context, self.history, self.problem, self.config = (
            context,
            context.history,
            context.problem,
            context.config,
        )
        # Costs are ignored unless the user has shown that they matter, so that a seed alone repeats a search.
        has_limit = context.budget is not None or context.time_left is not None
        self.counts_cost = context.weigh_cost or bool(self.problem.axes) or has_limit
        shares = [self.history.spent / context.budget if context.budget else None, context.time_used]
        self._cost_shares = [share for share in shares if share is not None]
        known = self._cost_shares + ([self.history.trained / context.trials] if context.trials else [])
        self.used = min(max(known), 1.0) if known else None  # the share of whichever limit will end first

    def log_costs(self, rows: Array, work: Array) -> tuple[Array, Array]:
        """Of `work`, as log gaps, on each row, and of training it in full."""
        if not self.counts_cost:
            return np.zeros(len(rows)), np.zeros(len(rows))
        return self.context.models.cost(self.problem.main).log_costs(rows, work)

    def full_costs(self, rows: Array) -> Array:
        """Of training each row in full; not logarithms."""
        return np.exp(self.log_costs(rows, self.context.rungs.log_gaps[-1])[1])

    def penalty(self, cost: Array, full: Array) -> Array:
        """What to divide a job's value by. The preference for cheap trials cools as in Lee et al. (2020)."""
        power = self.config.cost_power * (1 - (0.5 if self.used is None else self.used))
        return self.config.share_power * (cost - full) + power * full

    def with_screening(self, cost: Array, passes: Array) -> Array:
        """Adds the measurements that it takes to find one trial that passes, given the chance of passing."""
        screening = cost + math.log(self.config.screening_share) if self._screening is None else self._screening
        screening = screening + math.log(self.config.screening_weight)
        caution = 1 + self.config.caution_per_rejection * self.history.rejected_in_a_row
        return np.logaddexp(cost, screening - caution * passes)

    @cached_property
    def _screening(self) -> float | None:
        latest = [self.history.costs[task].values[-50:] for task in self.problem.side_tasks]
        total = sum(float(costs.mean()) for costs in latest if len(costs))
        return math.log(total) if total and self.counts_cost else None

    @cached_property
    def left(self) -> float:
        """What one job may still cost. Past the budget there is no end in sight."""
        context, history = self.context, self.history
        left = math.inf if context.time_left is None else context.time_left
        if context.budget is not None:
            spent, jobs = history.spent, [job for _, job in sorted(history.running.items())]
            if under_way := [e for e in jobs if e.step > e.start and history.settings[e.setting].modelled]:
                work = np.array([history.work(e.target, e.start, e.step) for e in under_way])
                spent += np.exp(self.log_costs(history.rows.array[[e.setting for e in under_way]], work)[0]).sum()
            if spent < context.budget:
                left = min(left, (context.budget - spent) / (len(jobs) + (context.judged is None)))
        return max(left, 1e-9)

    @property
    def to_come(self) -> float:
        """What all workers will yet spend. With no end in sight, as much again as they have."""
        used, spent = self.used, self.history.spent
        return spent * (1 - used) / used if used and used < 1 else spent

    def is_ending(self, share: float) -> bool:
        """Whether at most this share of the cost or time is left, and some is."""
        return 1 - share <= max(self._cost_shares, default=0.0) < 1

    def is_last_chance(self, cost: float, margin: float | None = None) -> bool:
        """Whether work of this cost has to start now, if it is to end within the budget."""
        return cost * (margin or self.config.closing_margin) > self.left
