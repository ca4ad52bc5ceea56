"""scikit-learn's `param_distributions` as a space, and its points as an estimator's parameters."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from tuner.space import Choice, Dimension, Float, Int, Params
from tuner.space.dimensions import When, is_number

BRANCH = "which dict"
TAIL = 0.002  # of an unbounded distribution is left out at each open end
EDGE = 1e-6  # and of a bounded one, whose ends are never drawn, and may be forbidden, as C=0 is
DRAWS = 500  # stand for a distribution that can only be sampled


class Coding(NamedTuple):
    dimension: Dimension
    decode: Callable[[Any], Any]  # the dimension's value as the estimator's
    encode: Callable[[Any], Any]  # the reverse, to the nearest; None if there is none


class Candidates:
    """A list of dicts becomes a choice between them, on which each one's parameters depend."""

    def __init__(self, distributions: Mapping[str, Any] | Sequence[Mapping[str, Any]], rng: np.random.RandomState):
        branches = [distributions] if isinstance(distributions, Mapping) else list(distributions)
        if not branches or not all(isinstance(branch, Mapping) for branch in branches):
            raise TypeError(f"param_distributions must be a dict or a list of dicts, not {distributions!r}")
        self.space: dict[str, Dimension] = {}
        self._codings: dict[str, tuple[str, Coding]] = {}
        if len(branches) > 1 or not branches[0]:
            self.space[BRANCH] = Choice(range(len(branches)))
        for index, branch in enumerate(branches):
            when = {BRANCH: [index]} if len(branches) > 1 else None
            for name, given in sorted(branch.items()):
                coding = _coding(name, given, when, rng)
                self.space[f"{index}:{name}"], self._codings[f"{index}:{name}"] = coding.dimension, (name, coding)
        self.names = list(branches[0]) if len(branches) == 1 else []  # that every trial sets

    def params(self, setting: Params) -> Params:
        return {name: each.decode(setting[key]) for key, (name, each) in self._codings.items() if key in setting}

    def nearest(self, params: Params) -> Params:
        """The reverse of `params`, for some of `names`."""
        found = {key: each.encode(params[name]) for key, (name, each) in self._codings.items() if name in params}
        return {key: value for key, value in found.items() if value is not None}


def _coding(name: str, given: Any, when: When, rng: np.random.RandomState) -> Coding:
    if isinstance(given, Dimension):
        if given.when:
            raise ValueError(f"{name!r} has when=; in param_distributions, a list of dicts gives conditions")
        if isinstance(given, Float):
            return Coding(type(given)(given.low, given.high, log=given.log, step=given.step, when=when), _same, _same)
        given = getattr(given, "choices", None)
    family = getattr(given, "dist", None)
    if isinstance(family, type(stats.randint)):
        return Coding(Int(*given.support(), when=when), int, _same)
    if isinstance(family, stats.rv_continuous):  # searched by quantile, so that loguniform gives a log scale
        low, high = np.isinf(given.support()) * TAIL
        return Coding(
            Float(low, 1 - high, when=when),
            lambda quantile: float(given.ppf(np.clip(quantile, EDGE, 1 - EDGE))),
            lambda value: float(given.cdf(value)),
        )
    if hasattr(given, "rvs"):
        given = [given.rvs(random_state=rng) for _ in range(DRAWS)]
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable) or not (values := list(given)):
        raise TypeError(f"param_distributions[{name!r}] must be a distribution or a list of values, not {given!r}")
    if all(isinstance(value, str | None) or is_number(value) for value in values):
        values = list({(type(value), value): value for value in values}.values())  # 1 and 1.0 often differ in meaning
    if len(values) > 2 and len(set(map(type, values))) == 1 and all(map(is_number, values)):
        values.sort()
        return Coding(Int(0, len(values) - 1, when=when), values.__getitem__, partial(_nearest, values))
    return Coding(Choice(range(len(values)), when=when), values.__getitem__, partial(_nearest, values))


def _same(value: Any) -> Any:
    return value


def _nearest(values: list[Any], value: Any) -> int | None:
    numbers = [place for place, each in enumerate(values) if isinstance(each, Real)]
    return min(numbers, key=lambda place: abs(float(values[place]) - value), default=None)
