"""What is expected, at full fidelity, of the settings tried so far."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from tuner.policy.beliefs import Belief
from tuner.policy.context import SEEDS, Context
from tuner.policy.feasibility import log_feasible
from tuner.policy.improvement import Front
from tuner.policy.ladder import Ladder
from tuner.policy.pareto import nondominated
from tuner.policy.records import Evaluation
from tuner.policy.retention import promotable
from tuner.space import Array


class Standings:
    """`judged` is a running job whose future is being decided; `running` leaves it out."""

    def __init__(self, context: Context, ladder: Ladder, judged: Evaluation | None = None) -> None:
        self.context, self.ladder, self.judged = context, ladder, judged
        self.history, self.problem = context.history, context.problem
        self.beliefs: list[Belief] = [b for name in self.problem.objectives if (b := context.beliefs.of(name))]
        self.rows = self.history.rows.array
        self.running = [
            e
            for _, e in sorted(self.history.running.items())
            if e.task == self.problem.main and e is not judged and self.history.settings[e.setting].modelled
        ]
        measured = [name for name in self.problem.constraints if self.problem.task_of[name] != self.problem.main]
        self.log_passes = log_feasible(context.beliefs, measured, failure=False)
        self.trained_limits = [name for name in self.problem.constraints if name not in measured]
        # A run that has got this far has shown that it doesn't fail, whatever its neighbours did.
        self.log_sound = log_feasible(context.beliefs, self.trained_limits, failure=False)

    @cached_property
    def known(self) -> Array:
        return np.unique(np.concatenate([belief.settings for belief in self.beliefs] + [self.context.pending()]))

    @cached_property
    def paused(self) -> list[int]:
        return promotable(self.history, self.context.beliefs.memory, self.known.tolist())

    @cached_property
    def expected(self) -> Array:
        """Settings x objectives, at full fidelity."""
        return np.stack([belief.gp.mean(self.rows[self.known]) for belief in self.beliefs], axis=1)

    @cached_property
    def delivered(self) -> Array:
        return ~np.isnan(self.history.scores.array[self.known, 0])

    @cached_property
    def hopeful(self) -> Array:
        """Which known settings are delivered, or likely to be feasible if they were taken further."""
        live = set(self.paused) | self.history.waiting.keys() | {e.setting for e in self.running}
        live |= {self.judged.setting} if self.judged else set()
        mask = np.array([index in live for index in self.known.tolist()])
        if mask.any():
            rows = self.rows[self.known[mask]]
            mask[mask] = self.log_sound(rows) + self.log_passes(rows) > math.log(0.5)
        return mask | self.delivered

    @cached_property
    def relevant(self) -> Array | bool:
        """With some parameters fixed, only settings that share them are there to be beaten."""
        context = self.context
        return not context.fixed or np.array([context.matches(self.history.settings[i].params) for i in self.known])

    def _front(self, mask: Array) -> Front:
        scores = self.expected[mask & self.relevant]
        if len(self.beliefs) == 1:
            return Front(scores, np.median(self.expected, 0) if self.context.fixed else self.expected.max(0))
        front = scores[nondominated(scores)] if len(scores) else self.expected
        return Front(scores, np.maximum(front.max(0) + 0.1 * np.ptp(front, axis=0), np.median(self.expected, 0)) + 0.1)

    @cached_property
    def favourites(self) -> Front:
        return self._front(self.hopeful)

    @cached_property
    def finished(self) -> Front:
        """What is delivered, or about to be."""
        last = [e.setting for e in self.running if self.next_stage(e) == len(self.ladder.stages) - 1]
        return self._front(self.delivered | (np.isin(self.known, last) & self.hopeful))

    def seeds(self) -> Array:
        """Rows of the most promising settings, best first."""
        order = np.lexsort((self.expected.sum(1), ~(self.hopeful & self.relevant)))
        if len(self.beliefs) > 1:
            front = np.flatnonzero(self.hopeful)[nondominated(self.expected[self.hopeful])]
            order = np.concatenate([self.context.rng.permutation(front), order])
        return self.rows[self.known[order[: SEEDS * len(self.beliefs)]]]

    def next_stage(self, evaluation: Evaluation) -> int:
        axis = self.problem.resumable
        levels = {**evaluation.target, axis: evaluation.step} if axis else evaluation.target
        stages = self.ladder.above(levels)
        return stages[0] if axis and stages else max(stages.start - 1, 0)
