"""What a search found."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner.errors import StoreError, TunerError
from tuner.history import Evaluation, History
from tuner.space import Problem, Space
from tuner.space.recorded import RecordedDomain
from tuner.study import store
from tuner.study.resume import ARGS_NOTE, replay
from tuner.study.summary import escaped, explain_no_best, listed, on_related, summarise
from tuner.study.trial_result import TrialResult

if TYPE_CHECKING:
    import pandas


class Result:
    """What a search has found. Printing it gives a summary.

    Attributes:
        best: The best trial that is feasible by measurement and fully trained, or None; `why_no_best` then explains.
        pareto: With several objectives, every such trial that no other beats. `best` is the best on the first.
        trials: Each one that reached training.
        rejected: Those that a measuring task ruled out.
        args: The fixed arguments of the latest run. Those that are not numbers or text are given as a short `repr`.
        cost: Of all jobs.
        store: The folder, if there is one.
    """

    def __init__(self, history: History, folder: Path | None = None, notes: Mapping[str, Any] | None = None) -> None:
        self.history, self.problem = history, history.problem
        self.store, self.notes = folder, dict(notes or {})
        self.cost, self.args = history.spent, self.notes.get(ARGS_NOTE, {})
        self.unfinished = list(history.running.values())
        self.trials: list[TrialResult] = []
        self.rejected: list[TrialResult] = []
        self.pareto = TrialResult.of_leaders(history.pareto_set().tolist(), history)
        leaders = {trial.number: trial for trial in self.pareto}
        for setting in history.settings:
            if any(e.done for e in setting.trainings) or history.last_outdated(setting):
                self.trials.append(leaders.get(setting.index) or TrialResult.of(setting, history))
            elif history.is_rejected(setting):
                self.rejected.append(TrialResult.of(setting, history))
        self.best = self.pareto[0] if self.pareto else None

    @property
    def running(self) -> list[Evaluation]:
        """The unfinished jobs, unless the search that had them is over."""
        return self.unfinished if self.unfinished and (self.store is None or store.is_in_use(self.store)) else []

    @cached_property
    def why_no_best(self) -> str | None:
        """Why `best` is None, with the nearest miss; None if there is a best trial."""
        return None if self.best else explain_no_best(self.problem, self.trials + self.rejected)

    def checkpoint(self, trial: TrialResult | None = None) -> Path:
        """The folder of a trial's checkpoint, for `tuner.restore`. Raises TunerError if it has none.

        Args:
            trial: One of `pareto` or `trials`; by default `best`. Only the best trials keep their checkpoints.
        """
        trial = trial or self.best
        if trial is None:
            raise TunerError(f"there is no best trial: {self.why_no_best}")
        if self.store is None or not (folder := self.store / "checkpoints" / str(trial.run)).exists():
            raise TunerError(
                f"trial {trial.number} has no checkpoint: they are saved by trial.keep or in trial.checkpoint_dir, "
                "and kept only for the best trials"
            )
        return folder

    def to_dataframe(self) -> pandas.DataFrame:
        """`records()` as a pandas DataFrame: a row for each trial, rejected ones too."""
        import pandas

        return pandas.DataFrame(self.records())

    def records(self) -> list[dict[str, Any]]:
        """A flat dict for each trial, rejected ones too, in order of their numbers.

        The keys are "trial", "state", "best", "feasible", each parameter, fidelity axis and metric, "cost" and
        "failure". A name that is already a key gets a prefix, such as "params.state".
        """
        best, trials = {trial.number for trial in self.pareto}, sorted(self.trials + self.rejected, key=_number)
        taken, columns = {"trial", "state", "best", "feasible", "cost", "failure"}, {}
        for group in ("params", "fidelity", "metrics"):
            for name in dict.fromkeys(name for trial in trials for name in getattr(trial, group)):
                columns[group, name] = f"{group}.{name}" if name in taken else name
                taken.add(name)
        return [
            {"trial": t.number, "state": t.state, "best": t.number in best, "feasible": t.feasible}
            | {column: getattr(t, group).get(name) for (group, name), column in columns.items()}
            | {"cost": t.cost, "failure": t.error}
            for t in trials
        ]

    def summary(self) -> str:
        """A few lines on the best trial, and on what might be changed next."""
        fixed = escaped(f"\nFixed arguments: {listed(self.args)}") if self.args else ""
        return (
            summarise(self.history, self.trials + self.rejected, self.pareto, self.running)
            + on_related(self.notes)
            + fixed
        )

    def __repr__(self) -> str:
        return self.summary() + (f"\nStore: {self.store}" if self.store else "")


def _number(trial: TrialResult) -> int:
    return trial.number


def load(folder: str | os.PathLike[str]) -> Result:
    """Read a search's result. Raises StoreError if the folder holds none.

    Args:
        folder: Its store, which the search may still be writing to.
    """
    return result_of(folder, store.read(folder))


def result_of(folder: str | os.PathLike[str], contents: store.Contents) -> Result:
    if "problem" not in contents.notes:
        raise StoreError(f"{folder} holds no study yet")
    described = contents.notes["problem"]
    outside = set(contents.notes.get("outside", []))
    is_space = described["domain"]["kind"] == "space"
    domain = Space.from_description(described["domain"]) if is_space else RecordedDomain(described["domain"])
    history = replay(contents, Problem.from_description(domain, described), outside)
    return Result(history, Path(folder).expanduser().resolve(), contents.notes)
