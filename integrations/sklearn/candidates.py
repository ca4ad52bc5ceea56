"""scikit-learn's `param_distributions` as a space, and its points as an estimator's parameters."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

from tuner.space import Choice, Dimension, Float, Int, Params
from tuner.space.dimensions import When, is_number

BRANCH = "which dict"
TAIL = 0.002  # of an unbounded distribution is left out at each open end
EDGE = 1e-6  # and of a bounded one, whose ends are never drawn, and may be forbidden, as C=0 is
DRAWS = 500  # stand for a distribution that can only be sampled

Decoder = Callable[[Any], Any]


class Candidates:
    """A list of dicts becomes a choice between them, on which each one's parameters depend."""

    def __init__(self, distributions: Mapping[str, Any] | Sequence[Mapping[str, Any]], rng: np.random.RandomState):
        branches = [distributions] if isinstance(distributions, Mapping) else list(distributions)
        if not branches or not all(isinstance(branch, Mapping) for branch in branches):
            raise TypeError(f"param_distributions must be a dict or a list of dicts, not {distributions!r}")
        self.space: dict[str, Dimension] = {}
        self._decoders: dict[str, tuple[str, Decoder]] = {}
        if len(branches) > 1 or not branches[0]:
            self.space[BRANCH] = Choice(range(len(branches)))
        for index, branch in enumerate(branches):
            when = {BRANCH: [index]} if len(branches) > 1 else None
            for name, given in sorted(branch.items()):
                self.space[f"{index}:{name}"], decode = _dimension(name, given, when, rng)
                self._decoders[f"{index}:{name}"] = name, decode

    def params(self, setting: Params) -> Params:
        return {name: decode(setting[key]) for key, (name, decode) in self._decoders.items() if key in setting}


def _dimension(name: str, given: Any, when: When, rng: np.random.RandomState) -> tuple[Dimension, Decoder]:
    if isinstance(given, Dimension):
        if given.when:
            raise ValueError(f"{name!r} has when=; in param_distributions, a list of dicts gives conditions")
        if isinstance(given, Float):
            return type(given)(given.low, given.high, log=given.log, step=given.step, when=when), lambda value: value
        given = getattr(given, "choices", None)
    family = getattr(given, "dist", None)
    if isinstance(family, type(stats.randint)):
        return Int(*given.support(), when=when), int
    if isinstance(family, stats.rv_continuous):  # searched by quantile, so that loguniform gives a log scale
        low, high = np.isinf(given.support()) * TAIL
        return Float(low, 1 - high, when=when), lambda quantile: float(given.ppf(np.clip(quantile, EDGE, 1 - EDGE)))
    if hasattr(given, "rvs"):
        given = [given.rvs(random_state=rng) for _ in range(DRAWS)]
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable) or not (values := list(given)):
        raise TypeError(f"param_distributions[{name!r}] must be a distribution or a list of values, not {given!r}")
    if all(isinstance(value, str | None) or is_number(value) for value in values):
        values = list({(type(value), value): value for value in values}.values())  # 1 and 1.0 often differ in meaning
    if len(values) > 2 and len(set(map(type, values))) == 1 and all(map(is_number, values)):
        return Int(0, len(values) - 1, when=when), sorted(values).__getitem__
    return Choice(range(len(values)), when=when), values.__getitem__
