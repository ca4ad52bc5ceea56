"""`score="best"`: a run's best report so far stands for it, and so does the checkpoint of that step."""

import math
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tuner.runner.messages import JobSpec, Metrics

FOLDER = ".best"  # within the checkpoint of a run that may go on
BEST_STEP = "best_step"


class BestStep:
    """`write` saves the run's present state into a new folder, if it has any."""

    def __init__(self, spec: JobSpec, write: Callable[[Path], object]) -> None:
        assert spec.judged_by
        (self._name, self._sign), self._write = spec.judged_by, write
        self.metrics = spec.best if spec.start else {}
        self._folder = spec.scratch / "best"
        if spec.restore and FOLDER in spec.files:
            shutil.copytree(spec.restore / FOLDER, self._folder, symlinks=True)

    @property
    def folder(self) -> Path | None:
        return self._folder if self._folder.exists() else None

    def see(self, step: int, metrics: Metrics) -> Metrics:
        """What to report. The step's own score goes along as `last_...`."""
        score: Any = metrics.get(self._name)
        is_sound = isinstance(score, int | float) and math.isfinite(score)
        if is_sound and not (self.metrics and self._sign * self.metrics[self._name] <= self._sign * score):
            self.metrics = metrics | {BEST_STEP: step}
            shutil.rmtree(self._folder, ignore_errors=True)
            self._write(self._folder)
        return self.metrics | {f"last_{self._name}": score} if self.metrics else metrics
