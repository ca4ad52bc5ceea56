"""Checking that cheap runs tell the truth.

Only settings that look good early get finished, so a model alone would never learn that the others end better.
Now and then one that looks bad is finished too. If such settings beat the favourites, cheap runs are given up.
No audit is paid for while the finished settings themselves show that early results foretell final ones.
"""

from __future__ import annotations

import math
from statistics import fmean

import numpy as np

from tuner.policy.context import Context
from tuner.policy.outlook import Outlook
from tuner.space import Array

FIRST_AFTER = 3.0  # full trainings' worth of cost before the first audit; each one passed triples the wait
COST_SHARE = 0.35  # an audit may cost at most this share of what is spent, and of what is left
PASS_MARK = 0.7  # the share of earlier finished settings that must beat an audited one; chance gives a half
NEEDED = 2  # finished settings to compare with, and audits to give a verdict on
# Correlations of cheap with final results. Above the first no audit is needed; below the second one audit is enough.
TRUTHFUL, CONTRARY = 0.6, -0.3


def audited(context: Context) -> list[int]:
    return context.beliefs.memory.get("audits", [])


def _results(context: Context) -> tuple[Array, int]:
    """The table of the first objective that training gives, and its sign."""
    problem = context.problem
    metric, sign = next((m, s) for m, s in problem.objectives.items() if problem.task_of[m] == problem.main)
    return context.history.observed[metric].array, sign


def _agreement(context: Context) -> float:
    """The best correlation of any cheap level's results with the same settings' final ones; NaN without evidence."""
    table = _results(context)[0]
    cheap = table[:, 2:].any(1)
    final = np.full(len(context.history.settings), np.nan)
    final[table[~cheap, 0].astype(int)] = table[~cheap, 1]
    table = table[cheap & ~np.isnan(final[table[:, 0].astype(int)])]
    depths, found = table[:, 2:].sum(1), []
    for depth in np.unique(depths):
        settings, values = table[depths == depth, :2].T
        pairs = np.array([values, final[settings.astype(int)]])
        if len(values) > NEEDED and np.ptp(pairs, axis=1).all():
            found.append(float(np.corrcoef(pairs / np.abs(pairs).max(1, keepdims=True))[0, 1]))
    return max(found, default=math.nan)


def _marks(context: Context) -> list[float]:
    """For each finished audit, the share of the settings finished before it that beat it."""
    problem, audits, (table, sign) = context.problem, audited(context), _results(context)
    table = table[~table[:, 2:].any(1)]
    values, is_audit = sign * table[:, 1], np.isin(table[:, 0], audits)
    earlier = {place: values[:place][~is_audit[:place]] for place in np.flatnonzero(is_audit).tolist()}
    # With several objectives, only some of the finished settings were chosen for being good at this one.
    chosen = {place: np.sort(v)[: -(-len(v) // len(problem.objectives))] for place, v in earlier.items() if len(v)}
    return [float(np.mean(others <= values[place])) for place, others in chosen.items()]


def review(context: Context) -> None:
    marks = _marks(context) if audited(context) else []
    if not marks or fmean(marks) >= PASS_MARK:
        return
    if len(marks) >= NEEDED or (marks[0] <= 0.5 and _agreement(context) < CONTRARY):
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
    if not (affordable and costs[cheapest] < outlook.prices.left) or _agreement(context) > TRUTHFUL:
        return None
    return worst[cheapest]
