"""Checking that cheap results tell the truth.

Only trials that look good early get finished, so a model alone is slow to learn that the others end better. One that
looks bad is therefore finished too, when that costs less than the search stands to lose by being wrong.
"""

from __future__ import annotations

import math

import numpy as np

from tuner.acquisition.look_ahead import LookAhead


def due(look_ahead: LookAhead) -> int | None:
    """The paused trial to finish as an audit now, if any: the cheapest of those that look worst."""
    context, known, config, budget = look_ahead.context, look_ahead.incumbents, look_ahead.config, look_ahead.budget
    history, doubt = context.history, max(model.posterior.hyperparameters.doubt for model in known.objectives)
    is_auditing = any(job.setting in context.state.audits for job in history.running.values())
    if not (doubt and known.trusts_cheap_results) or context.fixed or is_auditing:
        return None
    order = known.trials[np.argsort(-known.expected[:, 0], kind="stable")].tolist()
    worst = [index for index in order[: math.ceil(config.audit_among * len(order))] if index in history.paused]
    if not worst:
        return None
    costs = budget.full_costs(known.rows[worst])
    return worst[int(costs.argmin())] if costs.min() < min(doubt * budget.to_come, budget.left) else None
