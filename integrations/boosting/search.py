"""The search. A run of the library's defaults sizes it to the time, and is its first candidate."""

import math
from collections.abc import Mapping
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from integrations.boosting.library import DEFAULT_ROUNDS, Library
from integrations.boosting.model import Model
from integrations.boosting.refit import Refit
from integrations.boosting.result import BoostingResult
from integrations.boosting.training import Outcome, Trainer
from tuner.errors import TunerError
from tuner.runner.clock import Clock
from tuner.runner.latency import latency_ms
from tuner.space import AtMost, Dimension, Fidelity, Float, Int, Params
from tuner.study import Job, Study

# Shrinkage is the learning rate times the rounds. With it held, a run of fewer rounds is a coarser run of one trial.
SHRINKAGE, ROUNDS, ROWS, LATENCY = "shrinkage", "rounds", "rows", "latency_ms"
MOST_RATE = 0.5  # above this, boosting tends to diverge
FEWEST_ROUNDS, MOST_ROUNDS = 100, 1000  # of a fidelity; further time goes on folds
ENOUGH_ROUNDS, ENOUGH_VALID_ROWS = 300, 4_000  # with fewer rows, noise picks the winner, so folds come before rounds
TRAININGS = 16  # in full, with trees of the default size, that the time should cover
FEWEST_ROWS = 10_000  # in a cheap job; on fewer, the best size of tree is too different
DEFAULTS_SHARE, REFIT_SHARE = 0.25, 0.45  # of the time, at most


def space_of(library: Library) -> dict[str, Dimension]:
    return {SHRINKAGE: Float(4, 250, log=True), **library.space}


def native(trainer: Trainer, given: Mapping[str, Any]) -> Params:
    """A trial's values and rounds as the library's parameters."""
    library = trainer.library
    params = library.while_tuning | {name: value for name, value in given.items() if name in library.space}
    params["learning_rate"] = min(given[SHRINKAGE] / given[ROUNDS], MOST_RATE)
    return {name: value for name, value in params.items() if name not in trainer.fixed}


class Limit(NamedTuple):
    ms: float
    rows: Any

    def measure(self, model: Model) -> float:
        return latency_ms(model.predict, self.rows, seconds=0.02)


class Finished(NamedTuple):
    """A training, at any fidelity: where time is short, a cheap job may have the best model that there is."""

    refit: Refit
    score: float
    model: Model | None  # of the first fold, if there is a limit
    latency_ms: float | None


class Search:
    def __init__(self, trainer: Trainer, metric: str, clock: Clock, limit: Limit | None, all_folds: bool) -> None:
        self.trainer, self.metric, self.clock, self.limit = trainer, metric, clock, limit
        defaults = {"learning_rate": trainer.library.default_rate}
        deadline = monotonic() + DEFAULTS_SHARE * clock.left
        outcome = trainer.validate(defaults, DEFAULT_ROUNDS, range(1), deadline=deadline)
        affordable = clock.left / TRAININGS / outcome.seconds_a_round  # rounds, over all folds
        most, needed = len(trainer.folds), math.ceil(ENOUGH_VALID_ROWS / len(trainer.folds[0][1]))
        folds = max(affordable / MOST_ROUNDS, min(needed, affordable / ENOUGH_ROUNDS), 1)
        self.folds = range(most if all_folds else int(min(folds, most)))
        self.rounds = int(np.clip(affordable / len(self.folds), FEWEST_ROUNDS, MOST_ROUNDS))
        if len(self.folds) > 1:
            outcome = trainer.validate(defaults, DEFAULT_ROUNDS, self.folds, deadline=deadline)
        self.defaults = self._finished(defaults, outcome)
        self.best = self._better(self.defaults)

    def _rounds_within(self, limit: Limit) -> Int:
        """Around as many as fit with the defaults' trees. Smaller trees are faster, and larger ones slower."""
        model, measured = self.defaults.model, self.defaults.latency_ms
        assert model and measured
        if (least := limit.measure(self.trainer.model(model.booster, 1))) > limit.ms:
            raise ValueError(f"no model can meet max_latency_ms={limit.ms:g}: one of one round takes {least:.3g} ms")
        fitting = 1 + (limit.ms - least) / max(measured - least, 1e-9) * (self.defaults.refit.outcome.rounds - 1)
        most = math.ceil(min(3 * fitting, self.rounds))
        return Int(math.ceil(most / 24), most, log=True)

    def open(self, **options: Any) -> Study:
        """Under a limit, the rounds decide the latency, so they are a parameter and not a fidelity."""
        trainer, rows = self.trainer, min(len(train) for train, _ in self.trainer.folds)
        space = {name: each for name, each in space_of(trainer.library).items() if name not in trainer.fixed}
        fidelity = {ROWS: Fidelity(max(FEWEST_ROWS / rows, 1 / 9), 1.0)} if rows >= 3 * FEWEST_ROWS else {}
        if self.limit:
            space[ROUNDS], options["constraints"] = self._rounds_within(self.limit), {LATENCY: AtMost(self.limit.ms)}
        elif self.rounds >= 2 * FEWEST_ROUNDS:
            fidelity[ROUNDS] = Fidelity(self.rounds // 3, self.rounds)
        options["minimize" if trainer.sign > 0 else "maximize"] = self.metric
        return Study(space, fidelity=fidelity, repeats=False, **options)

    def run(self, study: Study, trials: int | None) -> BoostingResult:
        began = self.clock.used
        while (left := self.clock.left - self._reserved()) > 0 or not study.history.finished:
            used, left = self.clock.used - began, max(left, 1e-3)
            pace: dict[str, Any] = {"time_left": left, "progress": used / (used + left)} if left < math.inf else {}
            if (job := study.poll(trials=trials, **pace)) is None:
                break
            self._train(study, job, monotonic() + left)
        return self._refitted(study)

    def _reserved(self) -> float:
        offered = REFIT_SHARE * (self.clock.limit or 0.0)
        return self.best.refit.seconds(offered) if self.best else offered

    def _train(self, study: Study, job: Job, deadline: float) -> None:
        given, began = {ROUNDS: self.rounds, ROWS: 1.0, **job.params, **job.fidelity}, monotonic()
        # A limit may allow so few rounds that every shrinkage would give the highest rate.
        params = native(self.trainer, given | {ROUNDS: max(given[ROUNDS], 2 * FEWEST_ROUNDS)} if self.limit else given)
        outcome = self.trainer.validate(params, given[ROUNDS], self.folds, given[ROWS], deadline)
        found = self._finished(params, outcome, given[ROWS])
        metrics = {self.metric: found.score} | ({LATENCY: found.latency_ms} if self.limit else {})
        study.tell(job, metrics, cost=monotonic() - began, info={"best_round": outcome.rounds})
        self.best = self._better(self.best, found)

    def _finished(self, params: Params, outcome: Outcome, share: float = 1.0) -> Finished:
        growth = len(self.trainer.table.y) / len(self.trainer.folds[0][0]) / share
        refit = Refit(params, outcome._replace(booster=None), growth, may_grow=not self.limit)
        if not self.limit:
            return Finished(refit, outcome.score, None, None)
        model = self.trainer.model(outcome.booster, outcome.rounds)
        return Finished(refit, outcome.score, model, self.limit.measure(model))

    def _better(self, *found: Finished | None) -> Finished | None:
        most = self.limit.ms if self.limit else 0
        sound = [each for each in found if each and math.isfinite(each.score) and (each.latency_ms or 0) <= most]
        return min(sound, key=lambda each: self.trainer.sign * each.score, default=None)

    def _refitted(self, study: Study) -> BoostingResult:
        if (winner := self.best) is None:
            raise TunerError(f"there is no model to refit: {study.result().why_no_best}")
        params, rounds = winner.refit.within(self.clock.left)
        model, latency = self.trainer.refit(params, rounds), None
        if self.limit and (latency := self.limit.measure(model)) > self.limit.ms:
            assert winner.model  # more rows can make deeper trees; this one is known to meet the limit
            model, latency = winner.model, winner.latency_ms
        return BoostingResult(
            study.result(),
            model,
            self.trainer.fixed | params,
            rounds,
            winner.score,
            self.defaults.score,
            latency,
            is_refitted=model is not winner.model,
        )
