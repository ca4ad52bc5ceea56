"""Starting from what did well in earlier searches on similar problems."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from tuner.space import Domain, Params
from tuner.study.result import Result, load

Related = Result | str | os.PathLike[str]  # or an Optuna study
MAX_HINTS = 3  # each costs a trial if the searches turn out not to be related


def hints_from(related: Related | Iterable[Related], domain: Domain) -> list[Params]:
    """Of each search, the best trial of which this space has any values. Runners-up are mostly near copies."""
    is_one = isinstance(related, (Result, str, os.PathLike, *_optuna_studies()))
    sources: list[Any] = [related] if is_one else list(related)  # type: ignore[arg-type]
    bests = (next(filter(None, (_within(params, domain) for params in _ranked(source))), None) for source in sources)
    hints = list(filter(None, bests))
    if sources and not hints:
        raise ValueError("related= has no finished trial that shares a parameter's value with this space")
    return hints[:MAX_HINTS]


def _optuna_studies() -> tuple[type, ...]:
    return (sys.modules["optuna"].Study,) if "optuna" in sys.modules else ()


def _ranked(source: Any) -> Iterator[Params]:
    """A search's complete trials, the best first."""
    if isinstance(source, _optuna_studies()):
        yield from _ranked_in_optuna(source)
    elif (result := source if isinstance(source, Result) else load(source)).problem.objectives:
        metric, sign = next(iter(result.problem.objectives.items()))
        complete = [trial for trial in result.trials if trial.state == "complete" and metric in trial.metrics]
        complete.sort(key=lambda trial: (trial.feasible is False, sign * trial.metrics[metric]))
        yield from (result.problem.domain.dump(trial.params) for trial in complete)


def _ranked_in_optuna(study: Any) -> list[Params]:
    sign, best = 1 if study.directions[0].name == "MINIMIZE" else -1, {trial.number for trial in study.best_trials}
    complete = [trial for trial in study.get_trials(deepcopy=False) if trial.state.name == "COMPLETE"]
    return [trial.params for trial in sorted(complete, key=lambda t: (t.number not in best, sign * t.values[0]))]


def _within(stored: Params, domain: Domain) -> Params:
    params = domain.restore(stored)
    if not domain.dimensions:
        return {} if domain.objection(params) else params
    return {name: v for name, v in params.items() if name in domain.dimensions and domain.dimensions[name].holds(v)}
