"""Ask and tell."""

from __future__ import annotations

import os
import secrets
import threading
import time
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from numbers import Integral
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack, overload

import numpy as np

from tuner.acquisition import Context, Suggestion
from tuner.acquisition.incumbents import recommend
from tuner.errors import Exhausted, TunerError
from tuner.history import Evaluation, State
from tuner.history.history import RESUMABLE
from tuner.history.records import Metrics
from tuner.history.related import RelatedRun
from tuner.methods import Method, method_from
from tuner.schedulers.reruns import Reruns
from tuner.space import Dimension, Domain, Fidelity, Limit, Params, Problem, Space
from tuner.space.dimensions import is_number
from tuner.space.problem import Levels, Names
from tuner.study.job import Job, run_name
from tuner.study.ledger import Ledger
from tuner.study.outcome import Outcome, by_task, checked_cost, flaw, plain_metrics, require, told
from tuner.study.queue import Queue, checked
from tuner.study.related import Related, related_note, related_runs
from tuner.study.result import Result
from tuner.study.resume import OUTDATED_NOTE
from tuner.study.thinking import Thinking, own_numerics
from tuner.study.trial_result import TrialResult
from tuner.surrogates.models import Models
from tuner.surrogates.related import Knowledge


class _Asking(TypedDict, total=False):
    task: str | None
    fixed: Mapping[str, Any] | None
    seed: int | None
    promote: bool | None
    repeats: bool | None


class Study:
    """A search that the caller drives, by `ask` and `tell`. It may be shared between threads.

    Args:
        space: Names and their `Float`, `Int` or `Choice`; or a `Domain`, such as `nas.Architectures`.
        minimize, maximize: A metric's name, or a list of names.
        fidelity: Names and their `Fidelity`: axes along which training is cheaper.
        constraints: Metrics and their `AtMost` or `AtLeast`.
        tasks: Which task gives which metrics. The one with the objective trains, and the others screen trials first.
        depends: For a measuring task, the parameters that matter. Trials that agree on them share one measurement.
        where: A known constraint: a function of a dict of parameters that says whether to allow them.
        budget: In units of cost. It guides the search, but doesn't end it.
        method: A name, or an object from `tuner.methods`.
        seed: By default one is drawn, and stored.
        store: A folder. Naming it again resumes.
        pause: False if a stopped trial can't be continued, so that `job.start` is always 0.
        repeats: By default the end of the budget goes on training the leaders again, if their results are noisy. False
            never repeats; True lets any trial be proposed again; 3 trains each complete trial three times.
        related: Earlier searches on similar problems: results, stores, folders of stores, Optuna studies.
        observe: Metrics that are neither optimised nor limited, for the goals of `tuner.design`.
        promote: False never takes a stopped trial up again.
        weigh_cost: Prefer cheap trials even where there is no fidelity or budget.
    """

    def __init__(
        self,
        space: Mapping[str, Dimension] | Domain,
        *,
        minimize: Names = None,
        maximize: Names = None,
        fidelity: Mapping[str, Fidelity] | None = None,
        constraints: Mapping[str, Limit] | None = None,
        tasks: Mapping[str, Names] | None = None,
        depends: Mapping[str, Sequence[str]] | None = None,
        where: Callable[[Params], bool] | None = None,
        budget: float | None = None,
        method: str | Method = "auto",
        seed: int | None = None,
        store: str | os.PathLike[str] | None = None,
        pause: bool = True,
        repeats: bool | int | None = None,
        related: Related | Iterable[Related] = (),
        observe: Names = None,
        promote: bool = True,
        weigh_cost: bool = False,
    ) -> None:
        if isinstance(space, Domain) and where is not None:
            raise ValueError("where= goes with a mapping of parameters; a Domain holds its own rules")
        if budget is not None and not (is_number(budget) and budget > 0):
            raise ValueError(f"budget must be a positive number, in units of cost, not {budget!r}")
        if seed is not None and not (isinstance(seed, Integral) and int(seed) >= 0):
            raise ValueError(f"seed must be a whole number, 0 or more, not {seed!r}")
        if not (repeats is None or (isinstance(repeats, int | np.integer | np.bool_) and int(repeats) >= 0)):
            raise ValueError(f"repeats must be True, False or a number of trainings for each trial, not {repeats!r}")
        domain = space if isinstance(space, Domain) else Space(space, where)
        self.method = method_from(method)
        self.problem = Problem(
            domain, minimize, maximize, fidelity, constraints, tasks, depends, observe, self.method.config
        )
        if self.method.needs_objective and not self.problem.objectives:
            raise ValueError("this method needs minimize= or maximize=; for other goals use tuner.design.Study")
        self.method.check(self.problem)
        self._pause, self._rungs = pause, cache(partial(self.method.parts.scheduler.rungs, self.problem))
        self._options: dict[str, Any] = {"budget": budget, "promote": promote, "weigh_cost": weigh_cost}
        self._options |= {"repeats": repeats is True or repeats is np.True_, "repeats_leaders": repeats is None}
        self._knowledge = Knowledge(runs := related_runs(related, store), self.problem, self.method.config)
        if runs and not self._knowledge:
            raise ValueError("related= has no result that shares a parameter's value with this space")

        self._ledger = Ledger(self.problem, store, repeats)
        self.history, self._cache = self._ledger.history, dict[Any, Any]()
        if self.history.outdated and isinstance(domain, Space):
            runs += RelatedRun.of_outdated(self.history, "this store")
            self._knowledge = Knowledge(runs, self.problem, self.method.config)
        self._seed: int = self.notes.get("seed", secrets.randbits(32)) if seed is None else int(seed)
        self._retain()
        self.note("seed", self._seed)
        self._interrupted = dict(self.history.running)
        self._reruns, self._queue = Reruns(self.history), Queue(self._ledger)
        self.thinking = Thinking(self.method, self.history)
        self._lock = threading.RLock()

    @property
    def seed(self) -> int:
        return self._seed

    @property
    def budget(self) -> float | None:
        return self._options["budget"]

    @property
    def state(self) -> State:
        """A copy of what the method carries from one decision to the next."""
        return self._ledger.state.copy()

    @property
    def _can_continue(self) -> bool:
        return self._pause and self.history.can_continue

    # Asking

    @overload
    def ask(self, n: None = None, **options: Unpack[_Asking]) -> Job: ...
    @overload
    def ask(self, n: int, **options: Unpack[_Asking]) -> list[Job]: ...
    def ask(
        self,
        n: int | None = None,
        *,
        task: str | None = None,
        fixed: Mapping[str, Any] | None = None,
        seed: int | None = None,
        promote: bool | None = None,
        repeats: bool | None = None,
    ) -> Job | list[Job]:
        """The next job. Raises Exhausted if there is none.

        Args:
            n: Give a list of this many jobs, or fewer if the space runs out.
            task: The one task that the free resource can do.
            fixed: Values at which to hold some parameters.
            seed, promote, repeats: In place of the study's, for this call.
        """
        given = {"seed": seed, "promote": promote, "repeats": repeats}
        options = {name: value for name, value in given.items() if value is not None}
        if repeats is not None:
            options["repeats_leaders"] = False
        if n is not None and not (isinstance(n, Integral) and n > 0):
            raise ValueError(f"ask takes a positive number of jobs, not {n!r}")
        jobs: list[Job] = []
        while len(jobs) < (n or 1) and (job := self._next(task=task, fixed=self._checked(fixed), **options)):
            jobs.append(job)
        if not jobs:
            allowed = " that where= allows" if getattr(self.problem.domain, "where", None) else ""
            raise Exhausted(
                f"the space is exhausted: every configuration{allowed} has been tried, ruled out, or is running"
            )
        return jobs[0] if n is None else jobs

    def poll(
        self,
        task: str | None = None,
        *,
        trials: int | None = None,
        time_left: float | None = None,
        progress: float | None = None,
    ) -> Job | None:
        """`ask` for a scheduler: None when nothing should start now, which is the end if nothing is running.

        Args:
            task: The one task that the free resource can do.
            trials: Once this many have reached training, no new one starts, and only the best are finished.
            time_left: Seconds until the search must end.
            progress: The share of its time that is used.
        """
        return self._next(task=task, may_wait=True, trials=trials, time_left=time_left, time_used=progress)

    def _next(self, task: str | None, **situation: Any) -> Job | None:
        if task is not None and task not in self.problem.tasks:
            raise ValueError(f"there is no task {task!r}; the tasks are {', '.join(self.problem.tasks)}")
        with self._lock, own_numerics():
            context = self._context(self._ledger.state, self.thinking.may_refit, task=task, **situation)
            context.must_guess = self.thinking.must_guess
            for number, evaluation in sorted(self._interrupted.items()):
                if task in (None, evaluation.task) and context.matches(
                    self.history.settings[evaluation.setting].params
                ):
                    del self._interrupted[number]
                    evaluation.began, evaluation.start = time.time(), evaluation.start if context.pause else 0
                    return Job.of(evaluation, self.history)
            with self.thinking.timed():
                if self.folder and (notes := related_note(context.models)):
                    self._ledger.note(notes)
                suggestion = self._queue.suggest(context, self.method)
                suggestion = suggestion or self._reruns.suggest(context) or self.method.suggest(context)
            if suggestion is None:
                return None
            suggestion = self._queue.in_full(suggestion, context)
            return self._open(*suggestion, self._start_of(suggestion, context))

    def _context(self, state: State, may_refit: bool = True, **situation: Any) -> Context:
        """A query gets a copy of the state, and a cache of its own if it may refit, so that it changes nothing."""
        kept = self._cache if state is self._ledger.state or not may_refit else {}
        models = Models(
            self.history,
            self.method.parts.surrogate,
            state,
            self.method.config,
            may_refit,
            kept,
            knowledge=self._knowledge,
        )
        usual: dict[str, Any] = {"seed": self._seed, "number": self._ledger.next_number, "pause": self._can_continue}
        return Context(models, self._rungs(models.first_step), **usual | self._options | situation)

    def _checked(self, fixed: Mapping[str, Any] | None) -> Params:
        return checked(self.problem.domain, fixed or {}, "fixed")

    def _start_of(self, suggestion: Suggestion, context: Context) -> int:
        """The step of the checkpoint that a job can go on from, or 0."""
        (params, _, target), axis, plain = suggestion, self.problem.resumable, self.problem.plain
        trial = self.history.find(params) if axis and target and context.pause else None
        if not (axis and trial and context.may_promote(trial.index)):
            return 0
        levels = self.history.paused[trial.index].levels
        return levels[axis] if plain(levels) == plain(target) and levels[axis] < target[axis] else 0

    def _open(self, params: Mapping[str, Any], task: str, target: Levels, start: int = 0) -> Job:
        return Job.of(self._ledger.open(params, task, target, start), self.history)

    def begin(
        self,
        params: Mapping[str, Any],
        *,
        task: str | None = None,
        fidelity: Mapping[str, Any] | None = None,
        strict: bool = True,
    ) -> Job:
        """Open a job on a configuration that the caller chose.

        Args:
            params: The configuration.
            task: By default the training.
            fidelity: Levels by axis; by default the top.
            strict: False lets it lie outside the space, where it informs the models but can't be the best.
        """
        problem, task = self.problem, task or self.problem.main
        if strict and (objection := problem.domain.objection(params)):
            raise ValueError(f"the configuration is outside the space: {objection}")
        for name, level in (fidelity or {}).items():
            if name not in problem.axes or not (is_number(level) and 0 <= level <= problem.axes[name].high):
                raise ValueError(f"fidelity {name}={level!r} is not on the study's axes, {problem.axes}")
            if level == 0 and problem.axes[name].low > 0:
                raise ValueError(f"fidelity {name} must be above 0")
        levels = plain_metrics({**problem.top, **(fidelity or {})}, ()) if task == problem.main else {}
        with self._lock:
            return self._open(problem.domain.restore(problem.domain.dump(params)), task, levels)

    def enqueue(self, params: Mapping[str, Any], *, once: bool = False) -> None:
        """Have this tried next, and trained in full. The method chooses the parameters that are left out.

        Args:
            params: Values of some or all parameters. A whole configuration that has been tried is not tried again.
            once: Do nothing if these values have been enqueued on this store before.
        """
        with self._lock:
            self._queue.add(params, once)

    @property
    def enqueued(self) -> int:
        """How many are still waiting."""
        return len(self._queue.waiting)

    def repeat(self, setting: int, task: str) -> Job:
        """Do a task again on the trial of this number."""
        return self.begin(self.history.settings[setting].params, task=task)

    def release(self, job: Job) -> None:
        """Give back an interrupted job, to be handed out again."""
        with self._lock:
            self._interrupted[job.number] = self._running(job)

    def withdraw(self, job: Job) -> None:
        """Forget an open training that will never be done. Its configuration still counts as tried."""
        if self.folder is not None or job.task != self.problem.main:
            raise TunerError("only a training job of a study without a store can be withdrawn")
        with self._lock:
            self.history.withdraw(self._running(job))
            self._interrupted.pop(job.number, None)

    # Telling

    def _running(self, job: Job) -> Evaluation:
        evaluation = self.history.running.get(job.number)
        if evaluation is None or evaluation.setting != job.setting:
            raise TunerError(f"job {job.number} is not open: it has been told already, or is another study's")
        return evaluation

    def report(
        self,
        job: Job,
        step: int,
        metrics: Any,
        *,
        trials: int | None = None,
        time_left: float | None = None,
        progress: float | None = None,
    ) -> bool:
        """Give `metrics` after `step` steps of the resumable axis. False means stop now, and `tell`.

        `trials`, `time_left` and `progress` are as for `poll`.
        """
        with self._lock:
            at_rung = self.record(job, step, metrics)
            return self.keep_going(job, at_rung, trials=trials, time_left=time_left, time_used=progress)

    def record(self, job: Job, step: int, metrics: Any) -> bool:
        """The first half of `report`, for jobs that are over or judged elsewhere. True if the step passes a rung."""
        problem, axis = self.problem, self.problem.resumable
        if axis is None or job.task != problem.main:
            raise TunerError("report needs a training job on a Fidelity(..., resumable=True) axis")
        if not (is_number(step) and step == int(step) and 0 <= step <= problem.top[axis]):
            raise ValueError(f"the step must be a whole number from 0 to {axis}={problem.top[axis]}, not {step!r}")
        step, expected = int(step), problem.tasks[job.task]
        wanted = [name for name in problem.objectives if name in expected]
        metrics = plain_metrics(metrics, expected if isinstance(metrics, Mapping) else wanted)
        if not metrics.keys() & wanted:
            require(metrics, wanted, job.task)
        with self._lock:
            evaluation = self._running(job)
            passed = max(evaluation.start, next((s for s, _ in reversed(evaluation.curve) if s < step), 0))
            at_rung = bisect_right(problem.rung_steps, step) > bisect_right(problem.rung_steps, passed)
            self._ledger.report(evaluation, step, metrics, urgent=at_rung)
            return at_rung

    def keep_going(self, job: Job, at_rung: bool = True, **situation: Any) -> bool:
        """The second half of `report`: whether a job should go on from its last recorded step."""
        problem, axis = self.problem, str(self.problem.resumable)
        with self._lock:
            evaluation = self._running(job)
            step, metrics = evaluation.curve[-1]
            if step >= problem.top[axis]:
                return True
            if step >= evaluation.target[axis]:
                return False
            if flaw(metrics, problem.tasks[job.task]):
                return step < problem.axes[axis].low
            earlier = self.history.highest(self.history.settings[evaluation.setting])
            same_run = earlier and problem.plain(earlier.levels) == problem.plain(evaluation.target)
            if not at_rung or self._reruns.goes_on(evaluation) or evaluation.setting in self._queue.trials:
                return True
            if earlier and same_run and step <= earlier.levels[axis]:
                return True  # it was restarted in order to get further than it did before
            with own_numerics(), self.thinking.timed():
                return self.method.keep_going(
                    self._context(self.state, False, number=job.number, judged=evaluation, **situation), evaluation
                )

    def tell(
        self,
        job: Job,
        metrics: Any = None,
        *,
        cost: float | None = None,
        error: str | BaseException | None = None,
        complete: bool = False,
        resumable: bool = True,
        info: Mapping[str, Any] | None = None,
    ) -> None:
        """Finish a job.

        Args:
            job: From `ask` or `begin`.
            metrics: A mapping, or the one number; by default its last report. None, NaN or infinity fails the trial.
            cost: By default the seconds since the job was asked for.
            error: Why the trial failed.
            complete: It ended by its own rule, which counts as reaching the top of the resumable axis.
            resumable: False if it has turned out that stopped trials can't be continued, as with `pause=False`.
            info: JSON values to keep with the result.
        """
        info = {**(info or {}), **({} if resumable else {RESUMABLE: False})}
        with self._lock:
            evaluation = self._running(job)
            cost = max(time.time() - evaluation.began, 0.0) if cost is None else cost
            self._finish(evaluation, told(self.problem, evaluation, metrics, error, complete), cost, info)
            self._retain()

    def _finish(
        self, evaluation: Evaluation, outcome: Outcome, cost: float | None, info: Mapping[str, Any] | None = None
    ) -> None:
        evaluation.cost, evaluation.info = checked_cost(cost), dict(info or {})
        evaluation.metrics, evaluation.levels, evaluation.error = outcome
        self._ledger.finish(evaluation)
        self._interrupted.pop(evaluation.number, None)

    def _retain(self) -> None:
        if self._options["repeats_leaders"] and len(self.problem.objectives) == 1:
            state = self._ledger.state
            state.finalists = self.method.parts.scheduler.finalists(self.history, state, self.method.config)
        if self._can_continue and self.problem.resumable:
            self.method.parts.scheduler.retain(self.history, self._ledger.state, self.method.config)

    def add(
        self,
        params: Mapping[str, Any],
        metrics: Any = None,
        *,
        fidelity: Mapping[str, Any] | None = None,
        cost: float | None = None,
        error: str | None = None,
        strict: bool = True,
    ) -> None:
        """Add a result from elsewhere. A limited metric that is left out counts as unknown.

        `params`, `fidelity` and `strict` are as for `begin`, and the rest as for `tell`.
        """
        tasks, cost, main = by_task(self.problem, metrics, error is not None), checked_cost(cost), self.problem.main
        with self._lock:
            for task, own in tasks.items():
                job = self.begin(params, task=task, fidelity=fidelity, strict=strict)
                self._record(
                    job, own, cost if task == main or main not in tasks else None, error if task == main else None
                )
            self._retain()

    def _record(self, job: Job, metrics: Metrics, cost: float | None, error: str | None) -> None:
        """Finish a job that was done elsewhere, and may lack some metrics and its cost."""
        error = flaw(metrics, self.problem.tasks[job.task]) if error is None else error
        self._finish(self._running(job), Outcome(metrics, dict(job.fidelity), error), cost)

    def add_table(self, path: str | os.PathLike[str], *, cost: str | None = None, strict: bool = True) -> list[Job]:
        """Past results from a CSV file with a column for each parameter, fidelity axis and metric.

        Returns an open job for each row that has no result yet. Rows that the study already holds are not added
        again, and a faulty file adds nothing. `cost` names a column of costs; `strict=False` admits rows outside
        the space, which inform the models but can't be the best.
        """
        from tuner.study.table import add_rows, read_rows

        rows = read_rows(path, self.problem, cost, strict)
        with self._lock:
            with self.history.in_bulk():
                jobs = add_rows(self._ledger, rows, self.begin, self._record)
            self._retain()
            for job in jobs:  # somebody is doing it, so a resumed study must not hand it out again
                self._interrupted.pop(job.number, None)
            return jobs

    # Looking

    @property
    def best(self) -> TrialResult | None:
        """Feasible by measurement and trained at full fidelity; with several objectives, the best on the first."""
        with self._lock:
            return next(iter(TrialResult.of_leaders(self.history.pareto_set()[:1].tolist(), self.history)), None)

    @property
    def pareto(self) -> list[TrialResult]:
        """The feasible, fully trained trials that no other beats on every objective; `best` comes first."""
        with self._lock:
            return TrialResult.of_leaders(self.history.pareto_set().tolist(), self.history)

    def result(self) -> Result:
        """What the search has found so far."""
        with self._lock:
            notes = dict(self.notes)
            if self._knowledge:
                with own_numerics():
                    notes |= related_note(self._context(self.state, False).models)
            return Result(self.history, self.folder, notes)

    def recommend(self, probability: float = 0.95, *, fixed: Mapping[str, Any] | None = None) -> Params:
        """The configuration with the best expected score, tried or not.

        Args:
            probability: How likely it must be to meet every limit.
            fixed: Values at which to hold some parameters.
        """
        if not (is_number(probability) and 0 < probability < 1):
            raise ValueError(f"probability must lie between 0 and 1, not {probability!r}")
        if not self.problem.objectives:
            raise TunerError("there is nothing to recommend, since nothing is minimized or maximized")
        with self._lock, own_numerics():
            context = self._context(self.state, fixed=self._checked(fixed))
            if (params := recommend(context, probability, caution=self.method.caution)) is None:
                raise TunerError("there is nothing to recommend before the first result")
            return dict(params)

    @property
    def trained(self) -> int:
        return self.history.trained

    def runs_to_keep(self) -> set[str]:
        """The `job.run` of each checkpoint that may still be needed: the best trials', and those that may go on.

        Any other may be deleted. Calling this changes nothing.
        """
        with self._lock:
            history, retained = self.history, self._ledger.state.retained if self._can_continue else None
            best = history.pareto_set().tolist() + self._ledger.state.finalists
            if self.problem.side_tasks and self.problem.objectives:
                scores = history.scores.array[:, 0]
                best += [i for i in scores.argsort()[: 1 + self.method.config.runners_up] if not np.isnan(scores[i])]
            jobs = [history.complete(history.settings[index])[-1] for index in [*best, *history.unmeasured]]
            jobs += [history.paused[index] for index in retained or () if index in history.paused]
            return {run_name(job, history) for job in [*jobs, *history.running.values()]}

    # The store

    @property
    def folder(self) -> Path | None:
        return self._ledger.folder

    @property
    def notes(self) -> Mapping[str, Any]:
        return self._ledger.notes

    def flush(self) -> None:
        """Let readers of the store see the reports that came a second ago or more."""
        with self._lock:
            self._ledger.flush()

    def note(self, key: str, value: Any) -> None:
        """Keep a JSON value with the study."""
        self._ledger.note({key: value})

    @property
    def stored_jobs(self) -> list[Evaluation]:
        """All that the store held when it was opened, with interrupted jobs that the present problem rules out."""
        return self._ledger.stored

    def outdate(self, jobs: Iterable[int]) -> None:
        """Say which stored jobs no longer count, and close. The next study on the store goes by that."""
        self._ledger.state = State()  # it was fitted to other results
        self.note(OUTDATED_NOTE, sorted(jobs))
        self.close()

    def close(self) -> None:
        """Release the store, so that another study can open it."""
        self._ledger.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
