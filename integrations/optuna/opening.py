"""The portfolio for trials that begin before the objective has shown its space."""

from collections import Counter
from contextlib import suppress
from functools import cached_property

from integrations.optuna.options import Options
from tuner.config import DEFAULT
from tuner.errors import Exhausted
from tuner.space import Params, Space
from tuner.study import Study
from tuner.surrogates.related.placing import within


class Opening:
    """It is chosen in the space of the related run whose parameters are the most usual."""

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
        return Study(usual.dimensions, minimize="score", related=runs, seed=self._seed)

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
