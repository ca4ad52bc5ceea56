"""Checking that cheap runs tell the truth.

Only settings that look good early get finished, so a model alone would never learn that the others end better.
Now and then one that looks bad is finished too. If such settings beat the favourites, cheap runs are given up.
"""

from __future__ import annotations

from statistics import fmean

import numpy as np

from tuner.policy.context import Context
from tuner.policy.outlook import Outlook

FIRST_AFTER = 3.0  # full trainings' worth of cost before the first audit; each one passed triples the wait
COST_SHARE = 0.35  # an audit may cost at most this share of what is spent, and of what is left
PASS_MARK = 0.7  # the share of earlier finished settings that must beat an audited one; chance gives a half
NEEDED = 2  # finished settings to compare with, and audits to give a verdict on


def audited(context: Context) -> list[int]:
    return context.beliefs.memory.get("audits", [])


def _marks(context: Context) -> list[float]:
    """For each finished audit, the share of the settings finished before it that beat it."""
    history, problem, audits = context.history, context.problem, audited(context)
    metric, sign = next((m, s) for m, s in problem.objectives.items() if problem.task_of[m] == problem.main)
    table = history.observed[metric].array
    table = table[~table[:, 2:].any(1)]
    values, is_audit = sign * table[:, 1], np.isin(table[:, 0], audits)
    earlier = {place: values[:place][~is_audit[:place]] for place in np.flatnonzero(is_audit).tolist()}
    # With several objectives, only some of the finished settings were chosen for being good at this one.
    chosen = {place: np.sort(v)[: -(-len(v) // len(problem.objectives))] for place, v in earlier.items() if len(v)}
    return [float(np.mean(others <= values[place])) for place, others in chosen.items()]


def review(context: Context) -> None:
    marks = _marks(context) if audited(context) else []
    if len(marks) >= NEEDED and fmean(marks) < PASS_MARK:
        context.beliefs.forget_cheap_runs()


def due(outlook: Outlook) -> int | None:
    """The paused setting to finish as an audit now, if any: the cheapest of those that look worst."""
    context, history, audits = outlook.context, outlook.history, audited(outlook.context)
    if outlook.delivered.sum() < NEEDED or context.fixed or any(e.setting in audits for e in outlook.running):
        return None
    order = outlook.known[outlook.hopeful][np.argsort(outlook.expected[outlook.hopeful, 0], kind="stable")].tolist()
    worst = [index for index in order[-max(len(order) // 3, 1) :] if index in outlook.paused]
    if not worst:
        return None
    rows = outlook.rows[[*worst, *outlook.known[outlook.delivered]]]
    costs = np.exp(outlook.prices.costs(rows, outlook.ladder.depths[-1])[1])
    cheapest, marks = int(costs[: len(worst)].argmin()), _marks(context)
    in_doubt = bool(marks) and fmean(marks) < PASS_MARK
    spent = history.spent if in_doubt else history.spent / 3 ** len(audits)
    if spent < FIRST_AFTER * costs[len(worst) :].mean() * (not in_doubt):
        return None
    affordable = costs[cheapest] <= COST_SHARE * min(spent, outlook.prices.left * (len(outlook.running) + 1))
    return worst[cheapest] if affordable and costs[cheapest] < outlook.prices.left else None
