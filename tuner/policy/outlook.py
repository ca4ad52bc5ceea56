"""What each possible job is worth for its cost, by the models of one moment.

Two things are worth paying for. *News*: a result that may show a setting to be better than the present favourite,
valued as expected improvement with only the spread that this result would resolve. *Delivery*: taking a run to full
fidelity, valued as expected improvement over what is already finished. All values are logarithms.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tuner.models import GP
from tuner.policy.context import Context
from tuner.policy.feasibility import log_feasible
from tuner.policy.improvement import Front
from tuner.policy.ladder import Ladder
from tuner.policy.pending import MAX_PENDING
from tuner.policy.prices import Prices
from tuner.policy.records import Evaluation
from tuner.policy.standings import Standings
from tuner.space import Array, Score
from tuner.space.problem import Levels

HEAD_START = math.log(1.5)  # news of a run under way counts more, since it also brings that run nearer delivery
# A stage that no run can continue from must cost less than this share of a full training, or it is skipped.
WORTHWHILE_SHARE = math.log(0.2)
# With this chance, a model is off by this many times its own spread. A search whose model sees nothing left to gain
# then looks elsewhere, instead of trying near copies. That pays only where looking is cheap.
SURPRISE_CHANCE, SURPRISE_SIZE = math.log(0.1), 3.0


class Run(NamedTuple):
    setting: int
    levels: Levels
    warm: bool  # whether it can go on from its last step


class Option(NamedTuple):
    """Taking a run to a stage."""

    run: Run
    stage: int
    rate: float  # log value for its cost
    gain: float  # log expected improvement of finishing the run
    cost_to_finish: float


class Outlook(Standings):
    def __init__(self, context: Context, ladder: Ladder, judged: Evaluation | None = None) -> None:
        super().__init__(context, ladder, judged)
        self.prices = Prices(context, judged)

    @cached_property
    def gps(self) -> list[GP]:
        """The objectives' models, knowing which results are on their way."""
        coming = [] if self.judged else [(e.setting, self.next_stage(e)) for e in self.running]
        coming += [] if self.judged else [(index, 0) for index in sorted(self.history.waiting)]
        settings, stages = np.array(coming[-MAX_PENDING:], int).reshape(-1, 2).T
        rows, depths = self.rows[settings], self.ladder.depths[stages]
        return [b.gp.with_pending(rows, depths[:, : b.gp.covariance.axes]) for b in self.beliefs]

    def _look_ahead(self, rows: Array, depths: Array) -> tuple[Array, Array, Array]:
        parts = []
        for gp in self.gps:
            if gp.covariance.axes:
                parts.append(gp.look_ahead(rows, depths))
            else:
                mean, sd = gp.predict(rows)
                parts.append((mean, sd, sd))
        mean, sd, move = np.array(parts).swapaxes(0, 1)
        return mean, sd, move

    def _log_gain(self, front: Front, mean: Array, sd: Array) -> Array:
        gain = front.log_gain(mean, sd)
        if len(self.ladder.stages) == 1 or self.context.beliefs.full_only:
            return gain
        return np.logaddexp(gain, SURPRISE_CHANCE + front.log_gain(mean, SURPRISE_SIZE * sd))

    @cached_property
    def _log_works(self) -> Score:
        return log_feasible(self.context.beliefs, self.trained_limits)

    def _unless_futile(self, rates: Array, stages: Array, share: Array) -> Array:
        return np.where(self.ladder.dead_ends[stages] & (share > WORTHWHILE_SHARE), -np.inf, rates)

    def rate_of_new(self, rows: Array, stage: int | Array) -> Array:
        """The value for its cost of screening each row and, if it passes, training it to its stage."""
        depths = self.ladder.depths[stage]
        mean, _, move = self._look_ahead(rows, depths)
        cost, full = self.prices.costs(rows, depths)
        rate = self._log_gain(self.favourites, mean, move) + self._log_works(rows)
        if isinstance(stage, np.ndarray):
            rate = self._unless_futile(rate, stage, cost - full)
        if self.problem.side_tasks:
            cost = self.prices.with_screening(cost, self.log_passes(rows))
        if self.prices.left < math.inf:
            rate -= np.logaddexp(0, 4 * (full - math.log(self.prices.left)))  # it must be possible to finish in time
        return rate - self.prices.price(cost, full)

    def options(self, runs: list[Run]) -> list[Option]:
        """For each run, the stage that is best to take it to."""
        ladder, axis = self.ladder, self.problem.resumable
        pairs = [(run, stage) for run in runs for stage in ladder.above(run.levels)]
        rows = self.rows[[run.setting for run, _ in pairs]]
        starts = [run.levels[axis] if axis and run.warm and ladder.continues(run.levels, k) else 0 for run, k in pairs]
        work = np.array([self.history.work(ladder.stages[k], start) for (_, k), start in zip(pairs, starts)])
        cost, full = self.prices.costs(rows, work)
        price, stages = self.prices.price(cost, full), np.array([stage for _, stage in pairs])
        mean, sd, move = self._look_ahead(rows, ladder.depths[stages])
        sound = self.log_sound(rows)
        news = self._unless_futile(
            self._log_gain(self.favourites, mean, move) + sound - price + HEAD_START, stages, cost - full
        )
        gain = self._log_gain(self.finished, mean, sd) + sound
        options, end = [], 0
        for run in runs:
            begin, end = end, end + len(ladder.above(run.levels))
            best, top = begin + int(news[begin:end].argmax()), end - 1
            rate = max(news[best], gain[top] - price[top])
            options.append(Option(run, pairs[best][1], float(rate), float(gain[top]), math.exp(cost[top])))
        return options

    def contenders(self, count: int) -> list[Run]:
        """The paused runs that are most likely to improve on what is finished."""
        history, context = self.history, self.context
        paused = [i for i in self.paused if context.matches(history.settings[i].params)]
        if len(paused) > count:
            rows = self.rows[paused]
            mean, sd = np.array([gp.predict(rows) for gp in self.gps]).swapaxes(0, 1)
            gain = self._log_gain(self.finished, mean, sd) + self.log_sound(rows)
            paused = [paused[i] for i in np.argsort(-gain, kind="stable")[:count]]
        return [Run(index, history.paused[index].levels, context.pause) for index in paused]
