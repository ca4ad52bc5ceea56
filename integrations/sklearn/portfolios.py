"""The shipped portfolios of boosted trees, in the terms of a user's estimator and distributions."""

from typing import Any

from integrations.boosting.library import ALIASES, DEFAULT_ROUNDS, main_name
from integrations.boosting.portfolio import Portfolio
from integrations.sklearn.candidates import Candidates
from tuner.history.related import RelatedRun
from tuner.space import Params

ROUNDS = 300  # where the user tunes them too; about as many as the winners were compared at


def related_to(estimator: Any, candidates: Candidates) -> list[RelatedRun]:
    """Empty unless the search tunes a LightGBM or XGBoost model, or such a step, in ways that a portfolio knows."""
    parts = {"": estimator, **estimator.get_params()}
    for path in dict.fromkeys(name.rpartition("__")[0] for name in candidates.names):
        if (library := type(parts.get(path)).__module__.partition(".")[0]) in ALIASES:
            own = (name for name in candidates.names if name.rpartition("__")[0] == path)
            names = {main_name(library, name.rpartition("__")[2]): name for name in own}
            portfolio, rounds = Portfolio(library), parts[path].get_params().get("n_estimators") or DEFAULT_ROUNDS
            settings = [
                _translated(winner, table["useful_shrinkage"], rounds, names, candidates)
                for winner, table in zip(portfolio.settings, portfolio.tables.values())
            ]
            return portfolio.runs(candidates.space, settings, list(portfolio.tables)) if any(settings) else []
    return []


def _translated(winner: Params, shrinkage: float, rounds: int, names: dict[str, str], candidates: Candidates) -> Params:
    """Nothing stops these fits early, so the rate is such that the rounds end where the winner's were best."""
    if "rounds" in names:
        rounds = candidates.params(candidates.nearest({names["rounds"]: ROUNDS})).get(names["rounds"], rounds)
    values = winner | {"rounds": rounds, "learning_rate": shrinkage / rounds}
    return candidates.nearest({name: values[main] for main, name in names.items() if main in values})
