"""A related run's trials as rows of a space whose bounds and parameters may differ."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tuner.history import Observations
from tuner.history.related import RelatedRun
from tuner.space import Array, Choice, Params, Problem, Space

REACH = 0.5  # past either bound, in ranges; a trial further out would stretch the models' trend
MOST_COMPARED = 1024  # the latest results on several objectives, which bounds the pairs


class Placed(NamedTuple):
    """A run in the present space."""

    run: RelatedRun
    trials: list[Params | None]  # the values that it shares with the space
    rows: Array
    results: Observations  # lower is better; infinite for a trial that failed or broke a limit
    has_same_axes: bool

    def leaders(self, count: int) -> list[Params]:
        """The trials that got furthest, and of those the best. Repeats are averaged."""
        sound = self.results[np.isfinite(self.results.values)]
        order = sound.trials[np.lexsort((sound.values, sound.log_gaps.sum(1)))].tolist()
        is_usable = set(order)
        ranked = dict.fromkeys([*(trial for trial in self.run.ranked if trial in is_usable), *order])
        return [params for trial in list(ranked)[:count] if (params := self.trials[trial])]


def place(run: RelatedRun, problem: Problem, space: Space) -> Placed | None:
    """None if it has no result that shares a value with the space. Objectives match by name, or else in order."""
    names = [name for name in problem.objectives if name in run.observed]
    names = names if len(names) == len(problem.objectives) else list(run.observed)[: len(problem.objectives) or 1]
    if not names:
        return None
    trials, results = _shared_values(run, space), combined([run.observed[name] for name in names])
    has_place = np.array([trial is not None for trial in trials], bool)
    results = results[has_place[results.trials] & ~np.isin(results.trials, run.ruled_out)]
    if not len(results):
        return None
    results = results.with_worst(run.ruled_out[has_place[run.ruled_out]])
    if names != list(run.observed)[:1]:
        run = replace(run, ranked=[])  # that is by its first objective alone
    axes = [run.resumable if name == problem.resumable else name for name in problem.axes]  # steps go by many names
    return Placed(run, trials, rows_of(trials, space), results, axes == run.axes)


def combined(objectives: list[Observations]) -> Observations:
    """Results on several objectives as one: how many are at least as good on them all."""
    first = objectives[0]
    if len(objectives) == 1 or any(not np.array_equal(each.trials, first.trials) for each in objectives):
        return first
    latest = np.stack([each.values[-MOST_COMPARED:] for each in objectives], axis=1)
    return first[-MOST_COMPARED:].with_values((latest[:, None] >= latest).all(2).sum(1))


def _shared_values(run: RelatedRun, space: Space) -> list[Params | None]:
    """Each trial's values of the parameters that the two share; None if one of them has no place in the space.

    A parameter none of whose values has a place is not shared.
    """
    trials: list[Params | None] = [{} for _ in run.params]
    for name, dimension in space.dimensions.items():
        values = {place: dimension.restore(stored[name]) for place, stored in enumerate(run.params) if name in stored}
        has_place = {place: dimension.encode(value) is not None for place, value in values.items()}
        for place, value in values.items() if any(has_place.values()) else ():
            if not has_place[place]:
                trials[place] = None
            elif (trial := trials[place]) is not None:
                trial[name] = value
    return [trial or None for trial in trials]


def rows_of(trials: Sequence[Params | None], space: Space) -> Array:
    """A parameter that a trial lacks is at its default, or in the middle. A trial that is None has a row of NaN."""
    rows = np.array([space.encode(trial) if trial else [math.nan] * space.width for trial in trials], float)
    return np.where(space.categorical, rows, rows.clip(-REACH, 1 + REACH))


def within(trial: Params, space: Space) -> Params:
    """Its values, with each number moved to the nearest that the space has."""
    moved = {}
    for name, value in trial.items():
        dimension = space.dimensions[name]
        is_legal = isinstance(dimension, Choice) or dimension.holds(value)
        moved[name] = value if is_legal else dimension.decode(dimension.encode(value) or 0.0)
    return moved
