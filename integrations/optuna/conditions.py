"""Working out which values of which parameters switch another one on, from the trials that had it or lacked it."""

from collections.abc import Mapping, Sequence
from typing import Any

from tuner.space import Choice, Dimension, Params

MAX_PARENT_VALUES = 64  # a parameter with more values separates a few trials by chance

Condition = dict[str, list[Any]]


def find_condition(
    parents: Mapping[str, Dimension], present: Sequence[Params], absent: Sequence[Params]
) -> Condition | None:
    """Few parents, whose values allow each `present` trial and rule out each `absent` one; None if there are none.

    Values without evidence count as switching the parameter on, since an unused suggestion does no harm.
    """
    seen = {
        name: {dimension.encode(params[name]) for params in present}
        for name, dimension in sorted(parents.items(), key=lambda item: item[1].count)
        if dimension.count <= MAX_PARENT_VALUES and all(name in params for params in present)
    }
    codes = {name: [parents[name].encode(p[name]) if name in p else None for p in absent] for name in seen}
    explains = {name: {i for i, code in enumerate(codes[name]) if code not in seen[name]} for name in seen}
    condition, left = {}, set(range(len(absent)))
    while left:
        name = max(explains, key=lambda name: len(explains[name] & left), default="")
        if not (explained := explains.get(name, set()) & left):
            return None
        off = {codes[name][i] for i in explained}
        condition[name] = _values_on(parents[name], seen[name] - {None}, off - {None})
        left -= explained
    return condition if all(condition.values()) else None


def _values_on(parent: Dimension, on: set[Any], off: set[Any]) -> list[Any]:
    values = [parent.at(index) for index in range(int(parent.count))]
    if isinstance(parent, Choice) or not on:
        return [value for value in values if parent.encode(value) not in off]
    # Numbers act as thresholds: if two layers have no third width, neither has one layer.
    below = max((code for code in off if code < min(on)), default=-1.0)
    above = min((code for code in off if code > max(on)), default=2.0)
    codes: list[Any] = [parent.encode(value) for value in values]
    return [value for value, code in zip(values, codes) if code not in off and below < code < above]
