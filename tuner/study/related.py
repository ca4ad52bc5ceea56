"""Starting from what did well in earlier runs on similar problems."""

from __future__ import annotations

import os
from collections.abc import Iterable
from itertools import chain, zip_longest

from tuner.space import Domain, Params, Space
from tuner.study.result import Result, load

Related = Result | str | os.PathLike[str]
MAX_HINTS = 3  # each costs a trial if the runs turn out not to be related


def hints_from(related: Related | Iterable[Related], domain: Domain) -> list[Params]:
    """The best settings of each run in turn, cut down to the values that this space has."""
    sources = [related] if isinstance(related, Result | str | os.PathLike) else list(related)
    ranked = [_best_first(source if isinstance(source, Result) else load(source)) for source in sources]
    hints = [_within(params, domain) for params in chain.from_iterable(zip_longest(*ranked)) if params]
    if sources and not any(hints):
        raise ValueError("related= has no finished trial that shares a parameter's value with this space")
    return [hint for hint in hints if hint][:MAX_HINTS]


def _best_first(result: Result) -> list[Params]:
    if not result.problem.objectives:
        return []
    metric, sign = next(iter(result.problem.objectives.items()))
    complete = [trial for trial in result.trials if trial.state == "complete" and metric in trial.metrics]
    complete.sort(key=lambda trial: (trial.feasible is False, sign * trial.metrics[metric]))
    return [result.problem.domain.dump(trial.params) for trial in complete[:MAX_HINTS]]


def _within(stored: Params, domain: Domain) -> Params:
    params = domain.restore(stored)
    if not isinstance(domain, Space):
        return {} if domain.objection(params) else params
    return {name: v for name, v in params.items() if name in domain.dimensions and domain.dimensions[name].holds(v)}
