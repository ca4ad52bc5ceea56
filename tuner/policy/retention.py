"""Which runs are worth a checkpoint."""

from __future__ import annotations

from collections import defaultdict

from tuner.policy.history import History
from tuner.policy.records import Evaluation

KEPT_PER_LEVEL = 4  # the best paused runs at each fidelity; any other that is promoted starts again from step 0
RUNNERS_UP = 2  # a winner that is measured again may turn out to break its limit


def worth_keeping(history: History, pause: bool) -> list[Evaluation]:
    problem = history.problem
    winners = history.leaders().tolist()
    if problem.side_tasks:
        scores = history.scores.array[:, 0]
        winners += [index for index in scores.argsort()[: 1 + RUNNERS_UP].tolist() if scores[index] == scores[index]]
    kept = [history.complete(history.settings[index])[-1] for index in [*winners, *history.unmeasured]]
    by_level = defaultdict(list)
    for evaluation in history.paused.values() if pause and problem.resumable else ():
        if problem.plain(evaluation.levels) == problem.plain(problem.top):  # the others would start again anyway
            by_level[sum(check <= evaluation.step for check in problem.checks)].append(evaluation)
    for paused in by_level.values():
        for metric, sign in problem.objectives.items():
            scored = [evaluation for evaluation in paused if metric in evaluation.metrics]
            scored.sort(key=lambda e: (bool(problem.broken(e.metrics)), sign * e.metrics[metric]))
            kept += scored[:KEPT_PER_LEVEL]
    return kept + list(history.running.values())
