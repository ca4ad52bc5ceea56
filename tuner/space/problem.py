"""A whole tuning problem: where to search, what is wanted, and which task measures what."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tuner.config import DEFAULT, Config
from tuner.space.domain import Array, Domain
from tuner.space.fidelity import Fidelity
from tuner.space.limits import AtLeast, AtMost, Limit

Names = str | Sequence[str] | None
Levels = dict[str, Any]


class Problem:
    """The `main` task trains, at some fidelity. Other tasks only measure, and run first, to screen trials.

    `observe` names metrics that are wanted for their own sake. With those, there need be no objective.
    """

    def __init__(
        self,
        domain: Domain,
        minimize: Names = None,
        maximize: Names = None,
        fidelity: Mapping[str, Fidelity] | None = None,
        constraints: Mapping[str, Limit] | None = None,
        tasks: Mapping[str, Names] | None = None,
        depends: Mapping[str, Sequence[str]] | None = None,
        observe: Names = None,
        config: Config = DEFAULT,
    ) -> None:
        self.domain, self.rung_ratio = domain, config.rung_ratio
        wanted = [(name, 1) for name in listed(minimize)] + [(name, -1) for name in listed(maximize)]
        self.objectives = dict(wanted)  # name -> the sign that makes lower better
        self.observe = listed(observe)
        if not wanted and not self.observe:
            raise ValueError('name the metric to improve, such as minimize="loss" or maximize="accuracy"')
        if len(self.objectives) < len(wanted):
            raise ValueError("a metric is named twice in minimize= and maximize=")

        self.axes = _typed(fidelity, Fidelity, "fidelity", "a tuner.Fidelity")
        if shared := set(self.axes) & set(domain.names):
            raise ValueError(f"{shared.pop()!r} is both a parameter and a fidelity axis")
        resumable = [name for name, axis in self.axes.items() if axis.resumable]
        if len(resumable) > 1:
            raise ValueError(f"only one fidelity axis can be resumable, not {' and '.join(resumable)}")
        self.resumable = resumable[0] if resumable else None
        self.top: Levels = {name: axis.high for name, axis in self.axes.items()}
        # A job is judged at its first report at or past each of these steps.
        self.rung_steps = (
            self.axes[self.resumable].steps_at(config.rung_shares, config.rung_ratio) if self.resumable else []
        )

        self.constraints = _typed(constraints, Limit, "constraints", "tuner.AtMost or tuner.AtLeast")
        self.metrics = list(dict.fromkeys([*self.objectives, *self.observe, *self.constraints]))
        self.tasks = {task: listed(names) for task, names in (tasks or {"train": self.metrics}).items()}
        self.task_of = {metric: task for task, names in self.tasks.items() for metric in names}
        for metric in self.metrics:
            if (givers := sum(metric in names for names in self.tasks.values())) != 1:
                raise ValueError(f"exactly one task must give the metric {metric!r}, but {givers} do")
        trains = [self.task_of[name] for name in self.objectives or self.observe]
        self.main = "train" if "train" in trains else trains[0]
        self.side_tasks = [task for task in self.tasks if task != self.main]

        self.depends = {task: list(names) for task, names in (depends or {}).items()}
        for task, names in self.depends.items():
            if task not in self.side_tasks:
                raise ValueError(f"depends= names {task!r}, which is not one of the measuring tasks {self.side_tasks}")
            if unknown := set(names) - set(domain.names):
                raise ValueError(f"the task {task!r} depends on {unknown.pop()!r}, which is not in the space")

    def log_gaps(self, levels: Mapping[str, Any]) -> Array:
        """The fidelity as models see it: zeros at the top."""
        return np.array([axis.log_gap(levels[name]) for name, axis in self.axes.items()], float)

    def plain(self, levels: Mapping[str, Any]) -> Levels:
        """The levels that a job can't change without starting again."""
        return {name: levels[name] for name in self.axes if name != self.resumable}

    def broken(self, metrics: Mapping[str, Any]) -> list[str]:
        """The limits that these metrics are known to break."""
        limits = self.constraints.items()
        return [name for name, limit in limits if metrics.get(name) is not None and limit.excess(metrics[name]) > 0]

    def describe(self) -> dict[str, Any]:
        return {
            "domain": {**self.domain.describe(), "names": list(self.domain.names)},
            "minimize": [name for name, sign in self.objectives.items() if sign > 0],
            "maximize": [name for name, sign in self.objectives.items() if sign < 0],
            "fidelity": {name: axis.describe() for name, axis in self.axes.items()},
            "constraints": {name: {c.words: float(c.value)} for name, c in self.constraints.items()},
            "tasks": self.tasks,
            "depends": self.depends,
            **({"observe": self.observe} if self.observe else {}),
        }

    @classmethod
    def from_description(cls, domain: Domain, description: Mapping[str, Any]) -> Problem:
        kinds = {kind.words: kind for kind in (AtMost, AtLeast)}
        return cls(
            domain,
            description["minimize"],
            description["maximize"],
            {name: Fidelity(**axis) for name, axis in description["fidelity"].items()},
            {name: kinds[words](value) for name, c in description["constraints"].items() for words, value in c.items()},
            description["tasks"],
            description["depends"],
            description.get("observe"),
        )


def listed(names: Names) -> list[str]:
    listed = [] if names is None else list(names) if isinstance(names, list | tuple) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise TypeError(f"expected a metric's name or a list of names, not {names!r}")
    return [str(name) for name in listed]


def _typed(entries: Any, kind: type, argument: str, expected: str) -> dict[str, Any]:
    if entries is not None and not isinstance(entries, Mapping):
        raise TypeError(f"{argument}= maps names to {expected}, not {entries!r}")
    for name, entry in (entries or {}).items():
        if not isinstance(entry, kind):
            raise TypeError(f"{argument}[{name!r}] must be {expected}, not {entry!r}")
    return dict(entries or {})
