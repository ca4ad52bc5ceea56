"""A history and its store, kept in step."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from typing import Any

from tuner.history import Evaluation, History, State
from tuner.history.records import Metrics
from tuner.space import Problem
from tuner.space.problem import Levels
from tuner.study.resume import VERSION_NOTE, check_compatible, replay
from tuner.study.store import Contents, Store

STATE_NOTE = "memory"
REPORT_SECONDS = 1.0  # the least time between two writes of one job's reports, except at a rung


class Ledger:
    """Each change is written before the history shows it, so that a failed write leaves the two alike."""

    def __init__(self, problem: Problem, folder: str | os.PathLike[str] | None, repeats: int | None = None) -> None:
        self._store = None if folder is None else Store(folder)
        self.folder = self._store.folder if self._store else None
        contents = self._store.contents if self._store else Contents()
        self.notes, described = contents.notes, problem.describe()
        try:
            if contents.settings:
                check_compatible(self.notes["problem"], problem)
            self.history: History = replay(contents, problem, repeats=repeats)
            if self._store:
                self._store.upgrade()
        except BaseException:
            self.close()
            raise
        # Fits are of use only to the space and rungs that they were made for.
        unchanged = all(self.notes.get("problem", {}).get(part) == described[part] for part in ("domain", "fidelity"))
        self.state = State.from_json(self.notes.pop(STATE_NOTE, {}))
        if not unchanged:
            self.state = State(retained=self.state.retained, retained_after=self.state.retained_after)
        self.stored = contents.finished + contents.unfinished
        self.next_number = 1 + max((e.number for e in self.stored), default=-1)
        self._unwritten: dict[int, float] = {}  # job -> when its oldest unwritten report came
        outside = [setting.index for setting in self.history.settings if not setting.inside]
        self.note({"problem": described, "outside": outside})

    def _write(self, **changes: Any) -> None:
        if self._store:
            self._store.write(**changes)

    def note(self, notes: Mapping[str, Any]) -> None:
        self._write(notes={**notes, STATE_NOTE: self.state.to_json()})
        self.notes.update(notes)

    def open(self, params: Mapping[str, Any], task: str, target: Levels, start: int = 0) -> Evaluation:
        history, setting = self.history, self.history.find(params)
        index = setting.index if setting else len(history.settings)
        evaluation = Evaluation(self.next_number, index, task, target, start, began=time.time())
        # A continued job keeps the code version of the first, since that is part of the checkpoint's name.
        earlier = setting.trainings if setting and task == history.problem.main else []
        evaluation.version = earlier[0].version if earlier else self.notes.get(VERSION_NOTE, 0)
        if self._store:
            stored = None if setting else (index, history.problem.domain.dump(params))
            self._store.write({STATE_NOTE: self.state.to_json()}, stored, evaluation)
        if setting is None:
            history.add_setting(params)
        history.open(evaluation)
        self.next_number += 1
        return evaluation

    def report(self, evaluation: Evaluation, step: int, metrics: Metrics, urgent: bool) -> None:
        curve = evaluation.curve
        while curve and curve[-1][0] >= step:  # a rerun goes over steps that were reported before it was cut off
            curve.pop()
        curve.append((step, metrics))
        since = self._unwritten.setdefault(evaluation.number, time.monotonic())
        if urgent or time.monotonic() > since + REPORT_SECONDS:
            self._write_reports(evaluation.number)

    def flush(self) -> None:
        """Write the reports that have waited long enough, for readers to see."""
        for number in [n for n, since in self._unwritten.items() if time.monotonic() > since + REPORT_SECONDS]:
            self._write_reports(number)

    def _write_reports(self, number: int) -> None:
        if evaluation := self.history.running.get(number):
            self._write(evaluation=evaluation)
        del self._unwritten[number]

    def finish(self, evaluation: Evaluation) -> None:
        evaluation.ended = time.time()
        order = len(self.history.finished) + len(self.history.outdated)
        self._write(notes={STATE_NOTE: self.state.to_json()}, evaluation=evaluation, finish_order=order)
        self._unwritten.pop(evaluation.number, None)
        self.history.close(evaluation)

    def close(self) -> None:
        if self._store:
            self._store.close()
