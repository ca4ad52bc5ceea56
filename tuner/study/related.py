"""Reading what `related=` names: results, stores, folders of stores and Optuna studies."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tuner.errors import StoreError
from tuner.history.related import RelatedRun
from tuner.study import store
from tuner.study.optuna_history import history_of
from tuner.study.result import Result, result_of
from tuner.study.summary import RELATED_NOTE
from tuner.surrogates.models import Models

Related = Result | RelatedRun | str | os.PathLike[str]  # or an Optuna study
CLEAR_EVIDENCE = 1.0  # as a log likelihood ratio
MOST_NAMED = 3


def related_runs(related: Related | Iterable[Related], own: str | os.PathLike[str] | None = None) -> list[RelatedRun]:
    """Each store counts once, and the search's `own` not at all."""
    studies = (sys.modules["optuna"].Study,) if "optuna" in sys.modules else ()
    is_one = isinstance(related, (str, os.PathLike, Mapping)) or not isinstance(related, Iterable)
    own_folder, runs = Path(own).expanduser().resolve() if own else None, list[RelatedRun]()
    seen = {own_folder}
    sources: Any = () if related is None else [related] if is_one else related
    for place, source in enumerate(sources):
        if isinstance(source, RelatedRun):
            runs.append(source)
        elif isinstance(source, Result):
            runs += _runs_of(str(source.store or f"related[{place}]"), source)
        elif isinstance(source, studies):
            runs += [RelatedRun.of(source.study_name, history_of(source))]
        elif isinstance(source, (str, os.PathLike)):
            for folder in _stores_in(path := Path(source).expanduser(), own_folder):
                if folder.resolve() not in seen and "problem" in (contents := store.read(folder)).notes:
                    found = _runs_of(str(folder), result_of(folder, contents))
                    # A search that crashed must not block the next, whose script names the same folder.
                    runs += [run for run in found if folder == path or any(map(len, run.observed.values()))]
                seen.add(folder.resolve())
        else:
            hint = "; to try a configuration, enqueue it" if isinstance(source, Mapping) else ""
            raise TypeError(f"related= takes results, stores, folders of them and Optuna studies, not {source!r}{hint}")
    return runs


def _runs_of(name: str, result: Result) -> list[RelatedRun]:
    return [RelatedRun.of(name, result.history), *RelatedRun.of_outdated(result.history, name)]


def _stores_in(path: Path, own: Path | None) -> list[Path]:
    """The folder that is to hold the search's own store may hold no other yet, so one script serves from day one."""

    def walk() -> Iterator[Path]:
        for folder, subfolders, files in path.walk():
            if store.DATABASE in files:
                subfolders.clear()
                yield folder

    stores = sorted(walk())
    if not stores and not (own and own.is_relative_to(path.resolve())):
        raise StoreError(f"related=: {path} is not a store, or a folder with stores in it")
    return stores


def related_note(models: Models) -> dict[str, Any]:
    """For the summary: how many runs there are, and the best of those that ranked the results better than chance."""
    if not models.related:
        return {}
    runs, found = models.related.runs, models.standing()
    helped = [place for place in np.argsort(-found.evidence, kind="stable") if found.evidence[place] > CLEAR_EVIDENCE]
    best = [[runs[place].run.name, round(float(found.agreement[place]), 2)] for place in helped[:MOST_NAMED]]
    return {RELATED_NOTE: {"runs": len(runs), "helped": len(helped), "best": best}}
