"""What several contenders need to know about a task."""

from __future__ import annotations

import numpy as np

from ..referee import Task


def rungs(task: Task) -> list[float]:
    """Where a peer looks at a training: after every epoch, or at thirds of the data."""
    top = task.fidelity.high
    return list(range(1, int(top) + 1)) if task.problem.resumable else [top / 27, top / 9, top / 3, top]


def active(task: Task, values) -> dict:
    values = {name: v.item() if isinstance(v, np.generic) else v for name, v in dict(values).items()}
    return {d.name: values[d.name] for d in task.problem.dims if d.active(values)}


def steps(task: Task) -> list[int]:
    """The rungs as whole numbers, for pruners that count in steps."""
    return rungs(task) if task.problem.resumable else [1, 3, 9, 27]
