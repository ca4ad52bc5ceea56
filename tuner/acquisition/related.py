"""New trials from related runs: a portfolio to start with, and then a prior on where the optimum lies.

With r a run's expected regret for a configuration, exp(-r / tolerance) is its closeness to that run's winner. The
portfolio adds whichever trial raises the weighted closeness most, as in Wistuba, Schilling and Schmidt-Thieme (2018).
The prior multiplies the acquisition, and fades, as in Hvarfner et al. (2022).
"""

from __future__ import annotations

import math
from itertools import compress

import numpy as np

from tuner.acquisition.context import Context
from tuner.acquisition.cost import Budget
from tuner.space import Array, Params, Score


def _closeness(context: Context, rows: Array | None = None) -> Array:
    """Rows, or the candidates, x runs."""
    assert context.models.knowledge
    return np.exp(context.models.knowledge.regrets(rows) / -context.config.related_tolerance)


def misled(context: Context) -> list[int]:
    """The first trials, if they are related runs' choices and the results have since spoken against those runs."""
    if not context.models.related or context.models.trusts_related:
        return []
    first = _modelled(context)[: context.config.portfolio_size]
    return list(compress(first, _closeness(context, context.history.rows.array[first]).max(1) > 1 / math.e))


def _modelled(context: Context) -> list[int]:
    return [index for index in sorted(context.history.tried) if context.history.settings[index].modelled]


def portfolio(context: Context) -> list[Params]:
    """What the next trial should be, best first; none once the portfolio is done. Each may leave parameters out."""
    knowledge, history, config = context.models.knowledge, context.history, context.config
    if not knowledge or len(history.tried) >= config.portfolio_size:
        return []
    if not knowledge.runs:
        return knowledge.winners
    if not context.models.trusts_related:
        return []
    # Misleading runs' choices would only ever meet each other, so one trial is the user's guess or the usual design's.
    # The more runs there are, the more an interruption costs, and the later it comes.
    runs, has_guess = len(knowledge.runs), context.problem.domain.guess()
    if len(history.tried) == min(runs, max(2, math.isqrt(runs)), config.portfolio_size - 1) and not has_guess:
        return [{}]
    # A trial that failed or was rejected counts too: its near copies are likely to go the same way.
    taken = _modelled(context)
    covered = _closeness(context, history.rows.array[taken]).max(0) if taken else 0.0
    rows = knowledge.candidates.rows
    gains = np.maximum(_closeness(context) - covered, 0.0) @ context.models.standing().weights
    useful = np.flatnonzero(gains > config.portfolio_gain)
    rates = np.log(gains[useful]) - config.portfolio_cost_power * np.log(Budget(context).full_costs(rows[useful]))
    order = np.argsort(-rates.round(6), kind="stable")  # so that winners win ties
    return [knowledge.candidates.params[place] for place in useful[order]]


def log_prior(context: Context) -> Score:
    """To add to a new trial's log value. It is at most 0, and is 0 with no related runs."""
    if not context.models.related:
        return lambda rows: np.zeros(len(rows))
    standing, config = context.models.standing(), context.config
    power = config.prior_power * standing.relevance / (1 + len(context.history.tried) / config.prior_half_life)
    return lambda rows: power * np.log(_closeness(context, rows) @ standing.weights + config.prior_floor)
