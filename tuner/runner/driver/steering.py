"""Trials that another process asks for, and a search's patience."""

import json
import os
import time
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tuner.study import Study

INBOX, LETTERS = "enqueued", "tuner-*.json"
GAINS_NOTE = "gains"


def send(store: Path, stored_params: Mapping[str, Any]) -> None:
    """A file for each, since only the driver may write to the database."""
    (folder := store / INBOX).mkdir(exist_ok=True)
    draft = folder / f"tuner-{time.time_ns()}-{uuid.uuid4().hex[:8]}.draft"
    draft.write_text(json.dumps(stored_params), encoding="utf-8")
    os.replace(draft, draft.with_suffix(".json"))


def receive(study: Study) -> Iterator[str]:
    """Enqueue what has been sent, and say so."""
    for path in sorted((study.folder / INBOX).glob(LETTERS)) if study.folder else ():
        try:
            params = study.problem.domain.restore(json.loads(path.read_bytes()))
            study.enqueue(params)
            yield f"Enqueued {params}."
        except ValueError as error:  # the space has changed since
            yield f"A trial from `tuner enqueue` is dropped: {error}"
        path.unlink()


class Patience:
    """Moves the limit on trials on, whenever a trial becomes the best for the first time."""

    def __init__(self, study: Study, trials: int | None) -> None:
        self._study, self._trials = study, trials

    @property
    def limit(self) -> int | None:
        if self._trials is None:
            return None
        leaders, trained = self._study.notes.get(GAINS_NOTE, ([], 0))
        if new := set(self._study.history.pareto_set().tolist()).difference(leaders):
            self._study.note(GAINS_NOTE, [[*leaders, *sorted(new)], trained := self._study.trained])
        return trained + self._trials
