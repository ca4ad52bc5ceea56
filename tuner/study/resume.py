"""Bringing a store's results into a problem that may have changed since."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import Any

from tuner.errors import StoreError
from tuner.history import History
from tuner.space import Problem
from tuner.study.store import Contents

OUTDATED_NOTE = "outdated"  # the jobs whose code or data has changed since
ARGS_NOTE, SCORE_NOTE = "args", "score"  # as they were given to the decorator
VERSION_NOTE = "version"  # the code version that new jobs get


def check_compatible(stored: Mapping[str, Any], problem: Problem) -> None:
    """Refuse changes under which old scores would mean something else. Spaces and limits may change freely."""

    def meaning(described: Mapping[str, Any]) -> dict[str, Any]:
        return {
            "the kind of space": described["domain"]["kind"],
            "minimize": sorted(described["minimize"]),
            "maximize": sorted(described["maximize"]),
            "the top fidelity": {n: a.get("high") or a["levels"][-1] for n, a in described["fidelity"].items()},
            "the resumable axis": [name for name, axis in described["fidelity"].items() if axis["resumable"]],
            "the task that gives each objective": {
                name: task
                for task, names in described["tasks"].items()
                for name in names
                if name in described["minimize"] + described["maximize"]
            },
        }

    old, new = meaning(stored), meaning(problem.describe())
    for what in old:
        if old[what] != new[what]:
            raise StoreError(
                f"can't resume: {what} was {old[what]} and is now {new[what]}, so old and new scores would not be "
                "comparable. Use a new store; related=[the old store] starts it from the old search's best trials"
            )


def replay(contents: Contents, problem: Problem, outside: Container[int] = (), repeats: int | None = None) -> History:
    """`outside` lists trials that the last search ruled out by code, such as `where=`, which a store can't hold.

    `repeats` is the study's option.
    """
    history = History(problem, int(repeats or 1), counts_repeats=repeats is not None)
    add_finished(history, contents, outside)
    outdated = set(contents.notes.get(OUTDATED_NOTE, ()))
    for evaluation in contents.unfinished:
        # An interrupted job that the space or a limit now rules out is dropped, not run again.
        setting = history.settings[evaluation.setting]
        ruled_out = evaluation.task == problem.main and history.is_rejected(setting)
        if evaluation.number in outdated:
            setting.abandoned = True
        elif setting.inside and evaluation.task in problem.tasks and not ruled_out:
            history.open(evaluation)
    return history


def add_finished(history: History, contents: Contents, outside: Container[int] = ()) -> None:
    outdated = set(contents.notes.get(OUTDATED_NOTE, ()))
    for stored in contents.settings:
        setting = history.add_setting(history.problem.domain.restore(stored))
        setting.inside &= setting.index not in outside
    with history.in_bulk():
        for evaluation in contents.finished:
            if evaluation.number in outdated:
                history.add_outdated(evaluation)
            else:
                history.open(evaluation)
                history.close(evaluation)
