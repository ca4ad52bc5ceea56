"""The fidelities that the default method climbs through, for any number of axes."""

from __future__ import annotations

import numpy as np

from tuner.space import Problem
from tuner.space.problem import Levels


class Ladder:
    """Plain axes rise first, together, on short runs: each rise restarts a run, so it is best done while little
    is lost. The resumable axis then rises without a restart.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, axis = problem, problem.resumable
        plain = {name: problem.axes[name].rungs() for name in problem.plain(problem.top)}
        steps = [{axis: step} for step in problem.axes[axis].rungs()] if axis else [{}]
        height = max(map(len, plain.values()), default=1)
        rises = [{name: rungs[-min(k, len(rungs))] for name, rungs in plain.items()} for k in range(height, 0, -1)]
        stages = [rise | steps[0] for rise in rises] + [rises[-1] | step for step in steps[1:]]
        self.stages: list[Levels] = [{name: stage[name] for name in problem.axes} for stage in stages]
        self.depths = np.array([problem.depths(stage) for stage in self.stages])
        self.dead_ends = np.array([problem.plain(s) != problem.plain(problem.top) for s in self.stages])

    def above(self, levels: Levels | None) -> range:
        """The stages that a run at `levels` has not reached; all of them for a new setting."""
        reached = [k for k, s in enumerate(self.stages) if levels and all(levels[name] >= s[name] for name in s)]
        return range(reached[-1] + 1 if reached else 0, len(self.stages))

    def continues(self, levels: Levels, stage: int) -> bool:
        """Whether a run at `levels` can reach a stage without starting again."""
        plain = self.problem.plain
        return self.problem.resumable is not None and plain(levels) == plain(self.stages[stage])

    def target(self, stage: int) -> Levels:
        """The fidelity of a job that aims at a stage. It may run on to the top if the checks on the way allow."""
        return dict(self.problem.top if self.continues(self.problem.top, stage) else self.stages[stage])
