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
from tuner.policy.beliefs import Belief
from tuner.policy.context import SEEDS, Context
from tuner.policy.feasibility import log_feasible
from tuner.policy.improvement import Front
from tuner.policy.ladder import Ladder
from tuner.policy.pareto import nondominated
from tuner.policy.records import Evaluation
from tuner.space import Array
from tuner.space.problem import Levels

MAX_PENDING = 96  # the latest running jobs that push a suggestion away; more would only slow it down
MEASURE_SHARE = 0.05  # the assumed cost of screening a setting, against training it, where costs don't count
COST_POWER = 0.7  # how strongly cheap settings are preferred at the start; it falls to 0 with the budget
DELIVERY = 1.0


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


class Outlook:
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
        self.log_sound = log_feasible(context.beliefs, [n for n in self.problem.constraints if n not in measured])

    # What is expected of the settings tried so far

    @cached_property
    def known(self) -> Array:
        return np.unique(np.concatenate([belief.settings for belief in self.beliefs] + [self.context.pending()]))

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
        live = self.history.paused.keys() | self.history.waiting.keys() | {e.setting for e in self.running}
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
        last = [e.setting for e in self.running if self._next_stage(e) == len(self.ladder.stages) - 1]
        return self._front(self.delivered | (np.isin(self.known, last) & self.hopeful))

    def seeds(self) -> Array:
        """Rows of the most promising settings, best first."""
        order = np.lexsort((self.expected.sum(1), ~(self.hopeful & self.relevant)))
        if len(self.beliefs) > 1:
            front = np.flatnonzero(self.hopeful)[nondominated(self.expected[self.hopeful])]
            order = np.concatenate([self.context.rng.permutation(front), order])
        return self.rows[self.known[order[: SEEDS * len(self.beliefs)]]]

    def _next_stage(self, evaluation: Evaluation) -> int:
        axis = self.problem.resumable
        levels = {**evaluation.target, axis: evaluation.step} if axis else evaluation.target
        stages = self.ladder.above(levels)
        return stages[0] if axis and stages else max(stages.start - 1, 0)

    @cached_property
    def gps(self) -> list[GP]:
        """The objectives' models, knowing which results are on their way."""
        coming = [] if self.judged else [(e.setting, self._next_stage(e)) for e in self.running]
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

    # Costs

    def log_cost(self, rows: Array, work: Array) -> Array:
        if not self.context.counts_cost:
            return np.zeros(len(rows))
        return self.context.beliefs.cost(self.problem.main).log_cost(rows, work)

    @cached_property
    def left(self) -> float:
        """What one job may still cost. Past the budget there is no end in sight."""
        context, axis = self.context, self.problem.resumable
        left = math.inf if context.time_left is None else context.time_left
        if context.budget is not None:
            spent, jobs = self.history.spent, [*self.running, *([self.judged] if self.judged else [])]
            if axis and (under_way := [e for e in jobs if e.step > e.start]):
                work = np.array([self.history.work(e.target, e.start, e.step) for e in under_way])
                spent += np.exp(self.log_cost(self.rows[[e.setting for e in under_way]], work)).sum()
            if spent < context.budget:
                left = min(left, (context.budget - spent) / (len(self.running) + 1))
        return max(left, 1e-9)

    @cached_property
    def _cost_power(self) -> float:
        return COST_POWER * (1 - (0.5 if self.context.progress is None else self.context.progress))

    def _price(self, log_cost: Array, log_full: Array) -> Array:
        """The share of a full training counts in full. That one setting costs more than another counts less."""
        return log_cost - log_full + self._cost_power * log_full

    @cached_property
    def _log_screening_cost(self) -> float | None:
        tables = [self.history.costs[task].array[-50:, 1] for task in self.problem.side_tasks]
        total = sum(float(table.mean()) for table in tables if len(table))
        return math.log(total) if total and self.context.counts_cost else None

    # Values

    def rate_of_new(self, rows: Array, stage: int | Array) -> Array:
        """The value for its cost of screening each row and, if it passes, training it to a stage."""
        depths = self.ladder.depths[stage]
        mean, _, move = self._look_ahead(rows, depths)
        log_full = self.log_cost(rows, self.ladder.depths[-1])
        log_cost = self.log_cost(rows, depths) if self.problem.axes else log_full
        rate = self.favourites.log_gain(mean, move) + self.log_sound(rows)
        if self.problem.side_tasks:
            screening = self._log_screening_cost
            screening_cost = log_cost + math.log(MEASURE_SHARE) if screening is None else screening
            log_cost = np.logaddexp(log_cost, screening_cost - self.log_passes(rows))
        if self.left < math.inf:
            rate -= np.logaddexp(0, 4 * (log_full - math.log(self.left)))  # it must be possible to finish in time
        return rate - self._price(log_cost, log_full)

    def options(self, runs: list[Run]) -> list[Option]:
        """For each run, the stage that is best to take it to."""
        ladder, axis = self.ladder, self.problem.resumable
        pairs = [(run, stage) for run in runs for stage in ladder.above(run.levels)]
        rows = self.rows[[run.setting for run, _ in pairs]]
        starts = [run.levels[axis] if axis and run.warm and ladder.continues(run.levels, k) else 0 for run, k in pairs]
        work = np.array([self.history.work(ladder.stages[k], start) for (_, k), start in zip(pairs, starts)])
        log_cost = self.log_cost(rows, work)
        price = self._price(log_cost, self.log_cost(rows, ladder.depths[-1]))
        mean, sd, move = self._look_ahead(rows, ladder.depths[[stage for _, stage in pairs]])
        sound = self.log_sound(rows)
        news = self.favourites.log_gain(mean, move) + sound - price
        gain = self.finished.log_gain(mean, sd) + sound
        options, end = [], 0
        for run in runs:
            begin, end = end, end + len(ladder.above(run.levels))
            best, top = begin + int(news[begin:end].argmax()), end - 1
            rate = max(news[best], gain[top] - price[top] + math.log(DELIVERY))
            options.append(Option(run, pairs[best][1], float(rate), float(gain[top]), math.exp(log_cost[top])))
        return options

    def contenders(self, count: int) -> list[Run]:
        """The paused runs that are most likely to improve on what is finished."""
        history, context = self.history, self.context
        paused = [i for i in self.known.tolist() if i in history.paused and context.matches(history.settings[i].params)]
        if len(paused) > count:
            rows = self.rows[paused]
            mean, sd = np.array([gp.predict(rows) for gp in self.gps]).swapaxes(0, 1)
            gain = self.finished.log_gain(mean, sd) + self.log_sound(rows)
            paused = [paused[i] for i in np.argsort(-gain, kind="stable")[:count]]
        return [Run(index, history.paused[index].levels, context.pause) for index in paused]
