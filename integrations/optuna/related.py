"""Related runs for an objective that shows its space only by running."""

from collections import Counter
from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from integrations.optuna.options import Options
from tuner.config import DEFAULT
from tuner.errors import Exhausted
from tuner.history.related import RelatedRun
from tuner.space import Params, Problem, Space
from tuner.study import Study
from tuner.surrogates.related.placing import place, within


def usable(runs: Iterable[RelatedRun], space: Space, moving: Container[str] = ()) -> list[RelatedRun]:
    """Those that share values with a space. A moving range is modelled by positions, which other runs don't have."""
    cut = (replace(run, params=[{k: v for k, v in p.items() if k not in moving} for p in run.params]) for run in runs)
    return [run for run in cut if place(run, Problem(space, "score"), space)]


class Opening:
    """The portfolio for trials that begin before any has ended, in the space of the most typical related run."""

    def __init__(self, options: Options, seed: int) -> None:
        self._options, self._seed = options, seed
        self._trials: list[Params] = []

    @cached_property
    def _study(self) -> Study | None:
        runs = [run for run in self._options.related if run.dimensions and run.ranked]
        if not runs:
            return None
        counts = Counter(name for run in runs for name in run.dimensions)
        usual = max(runs, key=lambda run: sum(counts[name] - len(runs) / 2 for name in run.dimensions))
        space = Space.from_description({"dimensions": usual.dimensions})
        return Study(space, minimize="score", related=usable(runs, space), seed=self._seed)

    def value(self, number: int, name: str, space: Space) -> Params:
        """The value that this trial should have in a space of one parameter; empty if related runs don't say."""
        if number >= DEFAULT.portfolio_size or not self._study:
            return {}
        with suppress(Exhausted):
            while len(self._trials) <= number:
                self._trials.append(self._study.ask().params)
        trial = self._trials[number] if number < len(self._trials) else {}
        has_place = name in trial and space.dimensions[name].encode(trial[name]) is not None
        return within({name: trial[name]}, space) if has_place else {}
