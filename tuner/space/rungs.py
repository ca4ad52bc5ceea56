"""The fidelities that a trial rises through, for any number of axes."""

from __future__ import annotations

import numpy as np

from tuner.space.problem import Levels, Problem


class Rungs:
    """Plain axes rise first, together, on short jobs: each rise restarts the training, so it is best done while little
    is lost. The resumable axis then rises from `first_step`, without a restart. With `top_only`, full fidelity is the
    one rung.
    """

    def __init__(self, problem: Problem, first_step: int = 0, top_only: bool = False) -> None:
        self.problem, axis = problem, problem.resumable
        plain = {name: problem.axes[name].rungs(problem.rung_ratio) for name in problem.plain(problem.top)}
        used = [step for step in problem.rung_steps if step >= first_step]
        steps = [{axis: step} for step in [*used, problem.top[axis]]] if axis else [{}]
        height = max(map(len, plain.values()), default=1)
        rises = [{name: rungs[-min(k, len(rungs))] for name, rungs in plain.items()} for k in range(height, 0, -1)]
        rungs = [problem.top] if top_only else [r | steps[0] for r in rises] + [rises[-1] | step for step in steps[1:]]
        self.levels: list[Levels] = [{name: rung[name] for name in problem.axes} for rung in rungs]
        self.top = len(self.levels) - 1
        self.log_gaps = np.array([problem.log_gaps(levels) for levels in self.levels])
        self.needs_restart = np.array([problem.plain(levels) != problem.plain(problem.top) for levels in self.levels])

    def above(self, levels: Levels) -> range:
        """The rungs that a trial at `levels` has not reached."""
        reached = [k for k, rung in enumerate(self.levels) if levels and all(levels[n] >= rung[n] for n in rung)]
        return range(reached[-1] + 1 if reached else 0, len(self.levels))

    def next_result(self, target: Levels, step: int) -> Levels:
        """The fidelity at which a job with this target, now at `step`, will next be judged."""
        axis = self.problem.resumable
        ahead = self.above({**target, axis: step}) if axis and self.top else ()
        return self.levels[ahead[0]] if ahead else target

    def continues(self, levels: Levels, rung: int) -> bool:
        """Whether a trial at `levels` can reach a rung without starting again."""
        plain = self.problem.plain
        return self.problem.resumable is not None and plain(levels) == plain(self.levels[rung])

    def target(self, rung: int) -> Levels:
        """The fidelity of a job that aims at a rung. It may go on to the top if it is not stopped on the way."""
        return dict(self.problem.top if self.continues(self.problem.top, rung) else self.levels[rung])
