"""A store's final model, and those that it has replaced."""

from __future__ import annotations

import itertools
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nas.models.model import MODEL_FILES, Model, load_model
from nas.searching.result import FINAL_NOTE, MODEL_FOLDER
from tuner.study import Study

_EARLIER_NOTE, _EARLIER_FOLDER = "nas_earlier", "earlier"


def save(study: Study, model: Model, note: dict[str, Any]) -> None:
    """Make this the store's final model. The one that it replaces moves to model/earlier/1, 2 and so on."""
    folder = _folder(study)
    present = [folder / name for name in MODEL_FILES if (folder / name).exists()]
    if present:
        _copy_aside(study, present)
    study.note(FINAL_NOTE, None)  # or a kill in the next moment would pair the old note with the new model
    for file in present:
        file.unlink()
    model.save(folder)
    study.note(FINAL_NOTE, note)


def earlier(study: Study, serves: Callable[[dict[str, Any]], bool]) -> tuple[Model, dict[str, Any]] | None:
    """The longest trained of the replaced models whose note `serves` accepts, and that note."""
    parent, notes = _folder(study) / _EARLIER_FOLDER, study.notes.get(_EARLIER_NOTE, {})
    for name, note in sorted(notes.items(), key=lambda item: -item[1]["epochs"]):
        if serves(note) and all((parent / name / file).exists() for file in MODEL_FILES):
            return load_model(parent / name), note
    return None


def _folder(study: Study) -> Path:
    assert study.folder
    return study.folder / MODEL_FOLDER


def _copy_aside(study: Study, files: list[Path]) -> None:
    parent, notes = _folder(study) / _EARLIER_FOLDER, study.notes.get(_EARLIER_NOTE, {})
    name = next(name for name in map(str, itertools.count(1)) if name not in notes and not (parent / name).exists())
    (parent / name).mkdir(parents=True)
    for file in files:
        shutil.copy2(file, parent / name)
    if note := study.notes.get(FINAL_NOTE):
        (parent / name / "metrics.json").write_text(json.dumps(note["metrics"]), encoding="utf-8")
        study.note(_EARLIER_NOTE, notes | {name: note})
