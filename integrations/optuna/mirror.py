"""One of our studies, kept in step with the trials of an Optuna study."""

import contextlib
import math
from bisect import bisect_right
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from integrations.optuna.options import Options
from integrations.optuna.outcomes import Records, broken_by, error_of, limits_of
from integrations.optuna.related import usable
from integrations.optuna.spaces import LearnedSpace
from integrations.optuna.steps import Steps
from tuner.errors import Exhausted
from tuner.space import AtMost, Params
from tuner.study import Job, Study

PROPOSAL, PRUNED_BY_US = "tuner:proposal", "tuner:pruned"  # keys of a trial's system_attrs
AXIS, TRAIN = "tuner:step", "train"


@dataclass
class _Open:
    job: Job
    earlier: int  # the level at which this configuration was stopped before
    recorded: int = 0
    measured: set[str] = field(default_factory=set)


class Mirror:
    """Each finished trial is read once. The engine is built anew only when trials show a different problem."""

    def __init__(self, directions: list[StudyDirection], options: Options) -> None:
        self.options = options
        self.signs = {f"objective {i}": 1 if d == StudyDirection.MINIMIZE else -1 for i, d in enumerate(directions)}
        self.learned = LearnedSpace()
        self.steps = Steps(options.max_step, options.min_step)
        self.engine: Study | None = None
        self.finished: dict[int, FrozenTrial] = {}
        self._settled = 0  # trials before this one are all in `finished`
        self._shape: Any = None
        self._open: dict[int, _Open] = {}
        self._judged: dict[int, int] = {}  # running trial -> the level at which it was last judged
        self._screens: dict[str, bool] = {}  # constraint -> whether trials that break it are ended before training
        self._records = Records(self.signs["objective 0"])
        self._costs: dict[int, float] = {}
        self._vetoed: set[int] = set()
        self._uses_steps = options.prunes
        self._used_up = False

    def sync(self, trials: list[FrozenTrial]) -> None:
        while self._settled < len(trials) and self._settled in self.finished:
            self._settled += 1
        fresh = [trial for trial in trials[self._settled :] if trial.number not in self.finished]
        done = [trial for trial in fresh if trial.state.is_finished()]
        running = [trial for trial in fresh if trial.state == TrialState.RUNNING]
        if self.options.cost:  # before anything changes, since the user's function may raise
            self._costs |= {trial.number: self.options.cost_of(trial) for trial in done}
        for trial in done:
            self._learn(trial)
        for trial in running:
            self.learned.glimpse(trial)
            self.steps.glimpse(trial)
            self._screens = dict.fromkeys(limits_of(trial), False) | self._screens
        self.learned.update()
        if self._rebuild():
            done = list(self.finished.values())
        if self.engine:
            for trial in done:
                self._close(self.engine, trial)
            for trial in running:
                if trial.params.keys() >= set(self.engine.problem.domain.names) or _is_under_way(trial):
                    self._follow(self.engine, trial)

    def _learn(self, trial: FrozenTrial) -> None:
        self.finished[trial.number] = trial
        self._judged.pop(trial.number, None)
        self.learned.learn(trial)
        self.steps.learn(trial)
        self._records.learn(trial)
        self._screens = dict.fromkeys(limits_of(trial), False) | self._screens
        if trial.state != TrialState.PRUNED:
            return
        if len(trial.intermediate_values) <= 1:
            self._screens |= dict.fromkeys(broken_by(trial), True)
        if trial.intermediate_values:
            self._uses_steps = True
            # A trial that is ahead of all complete ones was not pruned for its value. It counts as failed, or its
            # good start would draw the search back for ever.
            if _was_overruled(trial) and not broken_by(trial) and self._records.beaten_by(trial):
                self._vetoed.add(trial.number)

    def _rebuild(self) -> bool:
        space, axis = self.learned.space, self.steps.axis() if self._uses_steps else None
        shape = space, axis and (axis.describe(), self.steps.offset), dict(self._screens)
        if shape == self._shape:
            return False
        self.engine, self._shape, self._open, self._used_up = None, None, {}, False
        if space is not None:
            names = {name: _metric(name) for name in sorted(self._screens)}
            tasks = {metric: [metric] for name, metric in names.items() if self._screens[name]}
            try:
                self.engine = Study(
                    space,
                    minimize=[name for name, sign in self.signs.items() if sign > 0],
                    maximize=[name for name, sign in self.signs.items() if sign < 0],
                    fidelity={AXIS: axis} if axis else None,
                    constraints=dict.fromkeys(names.values(), AtMost(0)),
                    tasks={TRAIN: [*self.signs, *(m for m in names.values() if m not in tasks)], **tasks},
                    method=self.options.method,
                    budget=self.options.budget,
                    weigh_cost=self.options.cost is not None,
                    related=usable(self.options.related, space, self.learned.moving),
                    pause=False,
                    repeats=False,  # Optuna chooses its best trial by one score
                    seed=0,  # for judging reports; each proposal brings its own
                )
            except ValueError:
                # A method may need the constraints or steps that only a complete trial shows.
                if any(trial.state == TrialState.COMPLETE for trial in self.finished.values()):
                    raise
                return False
        self._shape = shape
        return True

    # Reading Optuna's trials

    def _follow(self, engine: Study, trial: FrozenTrial) -> _Open:
        """Give the engine a trial's job, with the reports and measurements that it lacks."""
        problem, known = engine.problem, self._open.get(trial.number)
        setting = self.learned.setting(trial, problem.domain.restore(trial.system_attrs.get(PROPOSAL, {})))
        if known and known.job.params != setting:
            engine.withdraw(known.job)
            known = None
        known = known or self._track(engine, trial.number, engine.begin(setting, strict=False))
        limits = {_metric(name): value for name, value in limits_of(trial).items()}
        for metric in problem.side_tasks:
            if metric in limits and metric not in known.measured:
                known.measured.add(metric)
                screened = trial.state == TrialState.PRUNED and not trial.intermediate_values
                cost = self._costs.get(trial.number) if screened else None
                engine.add(setting, {metric: limits[metric]}, cost=cost, strict=False)
        if problem.resumable:
            live = {} if trial.state.is_finished() else limits
            for level, value in self.steps.curve(trial, problem.rung_steps, problem.top[AXIS]):
                if level > known.recorded and (math.isfinite(value) or trial.state != TrialState.COMPLETE):
                    engine.record(known.job, level, {"objective 0": value, **live})
                    known.recorded = level
        return known

    def _track(self, engine: Study, number: int, job: Job) -> _Open:
        stopped = [
            e for e in engine.history.settings[job.setting].trainings if e.done and e.levels != engine.problem.top
        ]
        self._open[number] = _Open(job, max((e.step for e in stopped), default=0))
        return self._open[number]

    def _close(self, engine: Study, trial: FrozenTrial) -> None:
        if not (trial.params or PROPOSAL in trial.system_attrs):
            return  # it ended before it had a configuration to blame
        known, problem = self._follow(engine, trial), engine.problem
        del self._open[trial.number]
        complete, error = trial.state == TrialState.COMPLETE, error_of(trial)
        metrics = {_metric(name): value for name, value in limits_of(trial).items()}
        metrics = {name: value for name, value in metrics.items() if name in problem.tasks[TRAIN]}
        share = known.recorded / problem.top[AXIS] if problem.resumable and not complete else 1.0
        cost = self._costs.get(trial.number, share)
        if complete:
            metrics |= dict(zip(self.signs, trial.values))
        elif trial.state == TrialState.PRUNED and error and broken_by(trial):
            engine.withdraw(known.job)
            return
        elif trial.number in self._vetoed or (0 < known.recorded <= known.earlier and _was_overruled(trial)):
            error = error or "pruned by a rule of the objective's own"
        if complete and len(metrics) < len(problem.tasks[TRAIN]):  # `add` takes a missing constraint as unknown
            engine.withdraw(known.job)
            engine.add(known.job.params, metrics, cost=cost, strict=False)
        else:
            engine.tell(known.job, metrics, cost=cost, error=error, complete=complete)

    # Suggesting and pruning

    def propose(self, number: int, seed: int, fixed: Params, promote: bool) -> Params:
        """The engine's next configuration. Optuna's loop goes on when a space is used up, so they then repeat."""
        if (engine := self.engine) is None:
            return {}
        if known := self._open.pop(number, None):
            engine.withdraw(known.job)
        for repeats in (True,) if self._used_up else (False, True):
            with contextlib.suppress(Exhausted):
                job = engine.ask(task=TRAIN, fixed=fixed, seed=seed, promote=promote, repeats=repeats)
                return dict(self._track(engine, number, job).job.params)
            self._used_up |= not fixed
        return engine.problem.domain.draw(np.random.default_rng(seed), lambda _: True, fixed) or {}

    def is_due(self, trial: FrozenTrial) -> bool:
        """Whether `keep_going` might now say no. Most reports end here, without a look at the storage."""
        step, known = max(trial.intermediate_values), self._open.get(trial.number)
        if known is None or self.engine is None or not self.engine.problem.resumable:
            return True
        level = step + self.steps.offset
        unsound = not math.isfinite(trial.intermediate_values[step])
        first = trial.number not in self._judged  # it may have broken a constraint
        return first or unsound or self._passes_check(trial.number, level) or level >= known.job.fidelity[AXIS]

    def _passes_check(self, number: int, level: int) -> bool:
        checks = self.engine.problem.rung_steps if self.engine else []
        return bisect_right(checks, level) > bisect_right(checks, self._judged.get(number, 0))

    def keep_going(self, trial: FrozenTrial) -> bool:
        if broken_by(trial):
            return False
        engine, known = self.engine, self._open.get(trial.number)
        if engine is None or known is None or not engine.problem.resumable:
            return True
        step = max(trial.intermediate_values)
        level, problem = step + self.steps.offset, engine.problem
        if level >= problem.top[AXIS]:
            return True
        if not math.isfinite(trial.intermediate_values[step]):
            return engine.keep_going(known.job)
        if self._records.may_be_final(trial):  # trials may differ in length, so it is judged at its next report
            return True
        # A promoted trial is rerun to get further, and a first feasible result is worth more than any saving.
        spared = level <= known.earlier or (problem.constraints and not len(engine.history.pareto_set()))
        # An enqueued trial goes on for as long as it is ahead of every complete trial.
        spared = spared or (PROPOSAL not in trial.system_attrs and self._records.beaten_by(trial))
        at_check = self._passes_check(trial.number, level)
        if not (spared or engine.keep_going(known.job, at_check)):
            return False
        self._judged[trial.number] = level
        return True


def _metric(constraint: str) -> str:
    return f"constraint {constraint}"


def _was_overruled(trial: FrozenTrial) -> bool:
    """Whether we chose a trial's configuration, and something else ended it."""
    return PROPOSAL in trial.system_attrs and PRUNED_BY_US not in trial.system_attrs


def _is_under_way(trial: FrozenTrial) -> bool:
    return PROPOSAL in trial.system_attrs or bool(trial.intermediate_values)
