"""Which runs are worth a checkpoint. A paused run that has lost its own is no longer promoted."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable

from tuner.policy.beliefs import Memory
from tuner.policy.history import History
from tuner.policy.records import Evaluation

KEPT_PER_LEVEL = 6  # the best paused runs at each fidelity; the model seldom prefers one ranked lower
RUNNERS_UP = 2  # a winner that is measured again may turn out to break its limit


def promotable(history: History, memory: Memory, settings: Iterable[int]) -> list[int]:
    """Those of `settings` that are paused, less those that `worth_keeping` has let go."""
    held, paused = _held(history, memory), history.paused
    return [i for i in settings if i in paused and (i in held or not _can_continue(history, paused[i]))]


def _held(history: History, memory: Memory) -> Collection[int]:
    if "kept" not in memory:
        return history.paused
    return {*memory["kept"]["settings"], *(e.setting for e in history.finished[memory["kept"]["as of"] :])}


def _can_continue(history: History, paused: Evaluation) -> bool:
    """Other runs start again when they are promoted, so they need no checkpoint."""
    problem = history.problem
    return problem.resumable is not None and problem.plain(paused.levels) == problem.plain(problem.top)


def worth_keeping(history: History, memory: Memory, pause: bool) -> list[Evaluation]:
    problem = history.problem
    winners = history.leaders().tolist()
    if problem.side_tasks and problem.objectives:
        scores = history.scores.array[:, 0]
        winners += [index for index in scores.argsort()[: 1 + RUNNERS_UP].tolist() if scores[index] == scores[index]]
    complete = [history.complete(history.settings[index])[-1] for index in [*winners, *history.unmeasured]]
    by_level, kept = defaultdict(list), []
    for index in sorted(_held(history, memory)) if pause and problem.resumable else ():
        if (evaluation := history.paused.get(index)) and _can_continue(history, evaluation):
            by_level[sum(check <= evaluation.step for check in problem.checks)].append(evaluation)
    for level, paused in by_level.items():
        for metric, sign in problem.objectives.items():
            scored = [evaluation for evaluation in paused if metric in evaluation.metrics]
            scored.sort(key=lambda e: (bool(problem.broken(e.metrics)), sign * e.metrics[metric]))
            kept += scored[:KEPT_PER_LEVEL] + scored[-1:] * (level == min(by_level))  # the worst is for an audit
    memory.pop("kept", None)
    if pause and problem.resumable:
        memory["kept"] = {"settings": [evaluation.setting for evaluation in kept], "as of": len(history.finished)}
    return complete + kept + list(history.running.values())
