"""Reading a store again and again while a search writes it, at the cost of only what is new."""

from __future__ import annotations

import os
from typing import Any

from tuner.study import store
from tuner.study.result import Result, result_of
from tuner.study.resume import OUTDATED_NOTE, add_finished

_MEANING = ("problem", "outside", OUTDATED_NOTE, "seed")  # notes whose change means reading all again


class Follower:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = folder
        self._start()

    def _start(self) -> None:
        contents = store.read(self._folder)
        running, contents.unfinished = contents.unfinished, []
        self.result = result_of(self._folder, contents)
        self.result.unfinished, self._finished = running, len(contents.finished)
        self._mark = self._mark_of(running)

    def _mark_of(self, running: list[Any]) -> Any:
        return self._finished, [(job.number, job.step) for job in running], store.is_in_use(self.result.store)

    def refresh(self) -> bool:
        """Whether `result` has changed."""
        old, history = self.result, self.result.history
        news = store.read(self._folder, len(history.settings), self._finished)
        if any(news.notes.get(key) != old.notes.get(key) for key in _MEANING):
            self._start()
            return True
        add_finished(history, news)
        self._finished += len(news.finished)
        before, self._mark = self._mark, self._mark_of(news.unfinished)
        if news.finished:
            self.result = Result(history, old.store, news.notes)
        self.result.unfinished = news.unfinished
        return self._mark != before
