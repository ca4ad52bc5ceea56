"""A worker's side of checkpoints: it knows which step its files belong to, and when to save."""

import os
import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from tuner.errors import UsageError
from tuner.runner.checkpoints import best_step
from tuner.runner.checkpoints.best_step import BestStep
from tuner.runner.checkpoints.continuation import Continuation
from tuner.runner.checkpoints.folders import entries
from tuner.runner.checkpoints.state import STATE_FILE, Stateful, load_state, non_finite, save_state
from tuner.runner.messages import Checkpoint, JobSpec, LoopState
from tuner.runner.ranks import RANK_FOLDER

LEAST_INTERVAL = 2.0  # seconds between saves in mid-job; less work than this is cheaper to redo than to save
WORK_PER_SAVE = 50  # a job works this many times as long as a save took before the next, so saving costs 2%
TRIVIAL_STEP = 0.005  # seconds; a step this short is cheaper to redo than to scan the loop's state after
MANY_FILES, WORK_PER_SCAN = 100, 5  # with a file for each step, a scan after each would take quadratic time
CLOCK_TICK_NS = 2 * 10**9  # the coarsest time stamps of a file system
OURS = (best_step.FOLDER, RANK_FOLDER.format(""))  # entries of a checkpoint that are not the function's


class Diverged(Exception):
    """A kept model is of no use, whatever its last report said."""


class Saver:
    def __init__(self, spec: JobSpec, give_up: Callable[[], None]) -> None:
        self.spec = spec
        self.objects: dict[str, Stateful] = {}
        self.continuation = Continuation(spec, self.objects, give_up)
        self.read_start = self.uses_steps = False
        self._files: Path | None = None
        self._stamps: dict[str, int] = {}
        self._step = self._files_step = self._saved_step = spec.start
        self._loops: dict[int, LoopState | None] = {spec.start: spec.loop}  # as the loop was after these steps
        self._never_finite: set[str] = set()
        self._saves, self._reached = 0, 0.0
        self._next_scan, self._skipped = 0.0, False
        self._due = time.monotonic() + LEAST_INTERVAL
        self.best = BestStep(spec, self._write) if spec.judged_by else None

    @property
    def is_used(self) -> bool:
        return bool(self.objects) or self._has_files()

    @property
    def continues(self) -> bool:
        """A loop that ignores `trial.start` begins again at 0, and must not get restored objects."""
        follows = self.read_start or self.uses_steps or not self.objects
        return self.is_used and follows and not self.continuation.obstacle

    def keep(self, objects: dict[str, Stateful]) -> None:
        new = {name: kept for name, kept in objects.items() if name not in self.objects}
        self._never_finite |= non_finite(new)  # such as a mask, or a best loss so far
        if self.spec.restore and self._restores_objects and new:
            load_state(self.spec.restore, new, random=self.spec.loop is None)
        self.objects |= objects
        self.continuation.watch_optimisers()

    @property
    def _restores_objects(self) -> bool:
        return STATE_FILE in self.spec.files and (self.spec.loop is None or self.spec.loop["kept"])

    def files(self) -> Path:
        """The function writes into a private copy, so a kill in mid-write never touches the published checkpoint."""
        if self._files is None:
            self._files = self.copy_files()
            self._files_changed()
        return self._files

    def copy_files(self) -> Path:
        if not (folder := self.spec.scratch / "files").exists():
            folder.mkdir(parents=True)
            for name in self.spec.files if self.spec.restore else ():
                assert self.spec.restore
                if name.startswith(OURS) or (name == STATE_FILE and self._restores_objects):
                    continue
                if (source := self.spec.restore / name).is_dir() and not source.is_symlink():
                    (folder / name).mkdir()
                else:
                    shutil.copy2(source, folder / name, follow_symlinks=False)
        return folder

    def reach(self, step: int) -> None:
        is_trivial = self._files_step == self._step and time.monotonic() < self._reached + TRIVIAL_STEP
        self._step, self._reached = step, time.monotonic()
        may_pause = not {step, step + 1}.isdisjoint(self.spec.checks)
        was_skipped, self._skipped = self._skipped, self._reached < min(self._next_scan, self._due) and not may_pause
        if not self._skipped and self._files_changed():
            self._files_step = 0 if was_skipped else step  # files of an unknown step can't be continued from
            if not (self.objects or is_trivial):  # the next save may be steps away, and must go with these files
                self.note_loop()

    def note_loop(self) -> None:
        if self.continues and self._step not in self._loops and self._step < (self.spec.top or 0):
            self._loops = {step: loop for step, loop in self._loops.items() if step == self._files_step}
            self._loops[self._step] = self.continuation.state(self._has_files(), self.read_start)

    def _has_files(self) -> bool:
        return self._files is not None

    @property
    def is_due(self) -> bool:
        # Never at the top: a loop that is continued from there would not run at all.
        unfinished = self.spec.top is not None and self._saved_step < self._usable_step() < self.spec.top
        return unfinished and time.monotonic() >= self._due

    def save_in_passing(self) -> Checkpoint | None:
        began = time.monotonic()
        self.note_loop()
        checkpoint = self.save()
        self._due = time.monotonic() + max(LEAST_INTERVAL, WORK_PER_SAVE * (time.monotonic() - began))
        return checkpoint

    def check_weights(self) -> None:
        has_best = self.best and self.best.metrics
        if diverged := not has_best and non_finite(self.objects) - self._never_finite:
            raise Diverged(f"the kept {min(diverged)} is not finite")

    def save_last(self, complete: bool) -> Checkpoint | None:
        if complete and self.best and (folder := self.best.folder):
            flush_files(folder)
            return Checkpoint(folder, 0)
        if self._files_changed():  # on the way out
            self._files_step = 0 if self._skipped else self._step
        return self.save(move=True)

    def _usable_step(self) -> int:
        if not self.continues:
            return 0
        return self._step if self.objects else self._files_step

    def _files_changed(self) -> bool:
        changed, began = False, time.monotonic()
        for name, entry in entries(self._files) if self._files else ():
            if entry.is_file(follow_symlinks=False) and (stamp := entry.stat().st_mtime_ns) != self._stamps.get(name):
                # Back-dated, or a second write within one tick of the clock would go unseen.
                os.utime(entry, ns=(stamp, stamp - CLOCK_TICK_NS))
                self._stamps[name] = os.stat(entry).st_mtime_ns
                changed = True
        if len(self._stamps) > MANY_FILES:
            self._next_scan = time.monotonic() + WORK_PER_SCAN * (time.monotonic() - began)
        return changed

    def save(self, move: bool = False) -> Checkpoint | None:
        self._saves += 1
        if not self._write(folder := self.spec.scratch / f"save-{self._saves}", move):
            return None
        if self.best and self.best.folder:
            shutil.copytree(self.best.folder, folder / best_step.FOLDER, symlinks=True)
        flush_files(folder)
        self._saved_step = self._usable_step() if self._usable_step() in self._loops else 0
        return Checkpoint(folder, self._saved_step, self._loops.get(self._saved_step))

    def _write(self, folder: Path, move: bool = False) -> bool:
        if not self.objects and not self._stamps:
            return False
        if self._files and move:
            self._files.rename(folder)
        elif self._files:
            shutil.copytree(self._files, folder, symlinks=True)
        folder.mkdir(parents=True, exist_ok=True)
        if self.objects:
            if (folder / STATE_FILE).exists():
                raise UsageError(f"trial.keep saves to {STATE_FILE}, so give the file in checkpoint_dir another name")
            save_state(folder, self.objects)
        return True


class FollowerSaver(Saver):
    """Of a rank other than 0, which shares that one's files. It saves only its own objects and its loop's state."""

    def __init__(self, spec: JobSpec, give_up: Callable[[], None], rank: int) -> None:
        super().__init__(replace(spec, scratch=spec.scratch / f"rank-{rank}"), give_up)
        self._shared, self._uses_files = spec.scratch / "files", False

    def files(self) -> Path:
        self._uses_files = True
        return self._shared

    def _usable_step(self) -> int:
        return self._step if self.continues else 0

    def _has_files(self) -> bool:
        return self._uses_files

    def _write(self, folder: Path, move: bool = False) -> bool:
        folder.mkdir(parents=True)
        if self.objects:
            save_state(folder, self.objects)
        return True


def flush_files(folder: Path) -> None:
    """Put a folder's files on the disk, so that a power cut after its renaming leaves them whole."""
    for _, entry in entries(folder):
        if entry.is_file():
            with open(entry, "rb" if os.name == "posix" else "ab") as file:
                os.fsync(file.fileno())
