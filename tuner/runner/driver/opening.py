"""Opening the store of a search, such that new scores are never mixed with those of other code or data."""

import itertools
import sys
from datetime import datetime
from pathlib import Path
from typing import Any

from tuner.runner.capture.serializer import Functions
from tuner.runner.driver.fail_fast import GAVE_UP_NOTE
from tuner.runner.fingerprint.versions import Versions
from tuner.study import Study
from tuner.study.related import related_runs
from tuner.study.resume import OUTDATED_NOTE
from tuner.study.store import set_aside

RETRIED_NOTE = "retried"
MOST_NAMES = 6


def new_store(label: str) -> Path:
    """A folder under runs/ that no other search has, even one started in the same second."""
    name = "".join(letter for letter in label if letter.isalnum() or letter in "_-") or "search"
    return _new_folder(Path("runs"), f"{name}-{datetime.now():%Y%m%d-%H%M%S}")


def open_study(store: str | Path, functions: Functions, allow_code_change: bool = False, **study_options: Any) -> Study:
    """Open a stored `Study`, and mark as outdated the results that other code or data made.

    Args:
        store: The study's folder, which is made if need be.
        functions: A callable for each task, as for `drive`. Their code and captured values are compared with the store.
        allow_code_change: Keep the scores from before the latest change.
        **study_options: The arguments of `Study`, such as `space` and `minimize`.
    """
    study_options["related"] = related_runs(study_options.get("related", ()), store)  # once, however often it is opened
    study = Study(store=store, **study_options)
    try:
        is_current = _update(study, functions, allow_code_change)
    except BaseException:
        study.close()
        raise
    return study if is_current else open_study(store, functions, allow_code_change, **study_options)


def _update(study: Study, functions: Functions, allow_code_change: bool) -> bool:
    """False if the store has to be opened again."""
    assert study.folder
    versions, jobs, problem = Versions(study, functions, allow_code_change), study.stored_jobs, study.problem
    changes = {job.number: names for job in jobs if (names := versions.changes_since(job))}
    gave_up = study.notes.get(GAVE_UP_NOTE)
    sound = [
        job
        for job in jobs
        if job.task == problem.main and job.error is None and (job.levels or job.metrics or job.curve)
    ]
    has_completed = any(job.levels == problem.top for job in sound)
    if jobs and (
        ((changes or gave_up) and not sound) or (changes and gave_up and not (has_completed or allow_code_change))
    ):
        study.close()  # a bug caused the failures, so they say nothing about the space
        set_aside(study.folder, aside := _new_folder(study.folder, "false-start"), ["logs", "checkpoints"])
        print(f"No training in {study.folder} had worked. Starting afresh; what it held is in {aside}", file=sys.stderr)
        return False
    if gave_up:
        study.note(RETRIED_NOTE, [*study.notes.get(RETRIED_NOTE, []), *(gave_up if isinstance(gave_up, list) else [])])
        study.note(GAVE_UP_NOTE, None)
    outdated, before = {*changes, *study.notes.get(RETRIED_NOTE, [])}, set(study.notes.get(OUTDATED_NOTE, []))
    failed = {(job.setting, job.task): job.number for job in jobs if job.error and job.number in outdated}
    led_to_it = (job for job in jobs if job.number < failed.get((job.setting, job.task), 0))
    # The jobs that a failed one continued go too, so that its trial starts from step 0.
    outdated |= {job.number for job in led_to_it if job.levels and job.levels != problem.top}
    if outdated == before:
        return True
    lost = [job.number for job in jobs if job.error is None and job.number not in before]
    if names := list(dict.fromkeys(name for number in lost for name in changes.get(number, ()))):
        listed = ", ".join(names[:MOST_NAMES]) + (", and more" if len(names) > MOST_NAMES else "")
        print(
            f"Changed since the results in {study.folder} were scored: {listed}. Those results are kept as outdated, "
            "and the best of them are tried again first. If they still hold, pass allow_code_change=True.",
            file=sys.stderr,
        )
    study.outdate(outdated)
    return False


def _new_folder(parent: Path, stem: str) -> Path:
    for count in itertools.count(1):
        folder = parent / (stem if count == 1 else f"{stem}-{count}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        break
    return folder
