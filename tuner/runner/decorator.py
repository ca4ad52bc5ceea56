"""`@tuner.tune`: a training function that can search for its own best arguments."""

import functools
import inspect
import os
import reprlib
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path, PurePath
from typing import Any

from tuner.errors import StoreError
from tuner.runner.arguments import TRIAL, Arguments
from tuner.runner.capture.serializer import Functions
from tuner.runner.clock import Duration
from tuner.runner.driver.loop import Callback, Driver
from tuner.runner.driver.opening import new_store, open_study
from tuner.runner.trial import Trial
from tuner.runner.workers.pools import WorkersArgument
from tuner.space import Dimension, Domain, Fidelity, Limit, Problem, Space
from tuner.space.problem import Names
from tuner.space.space import flattened
from tuner.study import Result, Study
from tuner.study.queue import checked
from tuner.study.resume import ARGS_NOTE, SCORE_NOTE


def tune[**P, R](
    space: Mapping[str, Dimension] | Domain,
    *,
    minimize: Names = None,
    maximize: Names = None,
    fidelity: Mapping[str, Fidelity] | None = None,
    constraints: Mapping[str, Limit] | None = None,
    score: str = "last",
    **study_options: Any,
) -> "Callable[[Callable[P, R]], Tuned[P, R]]":
    """Make a function tunable: `@tune(space={"lr": Float(1e-4, 1, log=True)}, minimize="loss")`, then `.run(...)`.

    The function gets parameters and fidelities by name, and a `Trial` if it has an argument called `trial`. It returns
    a mapping of metrics, or one number, or nothing if its last report had them all.

    Args:
        space: A dimension for each parameter, perhaps in nested dicts, or a `Domain`.
        minimize, maximize: The name of an objective, or several.
        fidelity: A `Fidelity` for each axis along which training can be made cheaper, such as epochs or rows.
        constraints: A limit, such as `AtMost(5)`, for each constrained metric.
        score: "best" judges a run by its best step, and keeps that step's checkpoint.
        **study_options: Further arguments of `Study`, such as `where`, `repeats` and `related`.
    """
    if callable(space):
        raise TypeError('tune needs a space: write @tuner.tune(space={...}, minimize="loss") above the function')
    _check_keywords("tune", tune, study_options)
    if isinstance(study_options.get("related"), Iterator):  # such as a glob, which a second run would find used up
        study_options["related"] = list(study_options["related"])
    goals: dict[str, Any] = {
        "minimize": minimize,
        "maximize": maximize,
        "fidelity": fidelity,
        "constraints": constraints,
    }
    problem = Problem(space if isinstance(space, Domain) else Space(space), **goals)
    if score not in ("last", "best"):
        raise ValueError(f'score must be "last" or "best", not {score!r}')
    if score == "best" and not (problem.resumable and len(problem.objectives) == 1):
        raise ValueError('score="best" needs one objective, and a Fidelity(..., resumable=True) axis to count steps on')
    return lambda function: Tuned(function, problem, {"space": space, **goals, **study_options}, score)


def _check_keywords(label: str, function: Callable[..., Any], given: Iterable[str]) -> None:
    known = [*inspect.signature(function).parameters, *inspect.signature(Study).parameters]
    for name in given:
        if name not in known:
            hint = "".join(f"; did you mean {close!r}?" for close in get_close_matches(name, known, n=1))
            raise TypeError(f"{label}() has no argument {name!r}{hint}")


class Tuned[**P, R]:
    """The decorated function. Calling it runs it once, here, with no search."""

    def __init__(
        self, function: Callable[P, R], problem: Problem, study_options: dict[str, Any], score: str = "last"
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._problem, self._study_options = function, problem, study_options
        self._score = score
        self._measures: dict[tuple[str, ...], tuple[Callable[..., Any], bool]] = {}
        dimensions = problem.domain.dimensions
        self._conditional = [name for name, dimension in dimensions.items() if dimension.when]
        self._offered = [*problem.domain.names, *problem.axes]
        self._arguments = Arguments(function)
        counts_for_it = "steps" in getattr(getattr(function, "__code__", None), "co_names", ())
        needed = [name for name in self._offered if not (counts_for_it and name == problem.resumable)]
        self._arguments.check(self._offered, needed, self._conditional)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """`trial` may be left out or None, and so may fidelities, which then take their top."""
        names = self._arguments.names
        given = dict(zip(names, args)) | kwargs
        added = {name: top for name, top in self._problem.top.items() if name not in given}
        added = {name: top for name, top in added.items() if name in self._arguments.required or name not in names}
        if TRIAL in names and given.get(TRIAL) is None:
            values = given | added
            params = {name: values[name] for name in self._problem.domain.names if name in values}
            fidelity: dict[str, Any] = {name: values[name] for name in self._problem.axes if name in values}
            trial = Trial(params, fidelity, top=(self._problem.top | fidelity).get(self._problem.resumable or ""))
            if names.index(TRIAL) < len(args):
                args = tuple(trial if name == TRIAL else arg for name, arg in zip(names, args))  # type: ignore[assignment]
            else:
                added[TRIAL] = trial
        left_out = self._problem.axes.keys() - filter(self._arguments.takes, self._problem.axes)
        return self._function(*args, **{name: v for name, v in (kwargs | added).items() if name not in left_out})  # type: ignore[arg-type]

    def measure[F: Callable[..., Any]](self, *metrics: str, alone: bool = True) -> Callable[[F], F]:
        """Decorate a cheap function that gives some metrics. A trial that breaks their limits is never trained.

        Args:
            *metrics: The names of the metrics. They depend only on the parameters that the function names.
            alone: Suspend the other workers on its device while it runs. Say False if it times nothing.
        """
        if not metrics or not all(isinstance(name, str) for name in metrics):
            raise TypeError('measure needs the names of its metrics, as in @train.measure("latency_ms")')
        others = {name for names in self._measures if names != metrics for name in names}
        for name in metrics:
            if name in others:
                raise ValueError(f"{name!r} already has a measure function")
        if not set(metrics) & set(self._problem.metrics):
            raise ValueError(
                f"{metrics[0]!r} is neither a constraint nor an objective; those are {self._problem.metrics}"
            )
        if set(self._problem.objectives) <= {*others, *metrics}:
            raise ValueError(
                f"the training function must give an objective itself, so {metrics[0]!r} cannot be measured"
            )

        def register(function: F) -> F:
            Arguments(function).check(self._offered, conditional=self._conditional)
            self._measures[metrics] = function, alone
            return function

        return register

    def run(
        self,
        *,
        trials: int | None = None,
        time: Duration = None,
        args: Mapping[str, Any] | None = None,
        enqueue: Iterable[Mapping[str, Any]] | Mapping[str, Any] = (),
        patience: int | None = None,
        workers: WorkersArgument = None,
        devices_per_trial: int = 1,
        timeout: Duration = None,
        store: str | Path | None = None,
        synchronous: bool = False,
        progress: bool | str = True,
        callbacks: Iterable[Callback] | Callback = (),
        allow_code_change: bool = False,
        **study_options: Any,
    ) -> Result:
        """Search in worker processes, and return the `Result`. Calling it again with the same `store` resumes.

        Args:
            trials: How many trials to train, in total on this store.
            time: Wall time in total on this store: seconds, a `timedelta`, or text such as "20m" or "1h30m".
            args: Fixed arguments, for each function that takes them. They are stored, and shown in the result.
            enqueue: Values of some or all parameters, to be tried first and trained in full, once on this store.
            patience: End after this many trials with no new best.
            workers: A number of CPU workers, "gpus", a list of devices, a Dask `Workers`, or one of these for each
                task. By default one, on the first GPU if there is one.
            devices_per_trial: Run the function once on each of this many workers, in a ready process group.
            timeout: The time limit for one job.
            store: The folder for the database, checkpoints and logs. By default a new one under `runs/`.
            synchronous: Wait for all workers, then hand out a batch.
            progress: True, False, "live", "notebook" or "lines".
            callbacks: Functions that get a `Status` after each job. One that returns True ends the search.
            allow_code_change: Keep the stored scores although the code or the data has changed.
            **study_options: Further arguments of `Study`, such as `seed` and `method`.

        Raises:
            AllTrialsFailed: The function seems to have a bug. The message has its traceback.
        """
        _check_keywords("run", self.run, study_options)
        domain = self._problem.domain
        ends = trials is not None or time is not None or patience is not None or callbacks
        if not ends and getattr(domain, "size", None) in (None, float("inf")):
            raise ValueError('say when to stop, with trials= or time=, as in run(time="20m")')
        measured = {name for names in self._measures for name in names}
        tasks = {"train": [name for name in self._problem.metrics if name not in measured]}
        functions: dict[str, Callable[..., Any]] = {"train": self._function}
        depends, alone = {}, []
        for names, (function, is_alone) in self._measures.items():
            task = "measure" if len(self._measures) == 1 else f"measure {names[0]}"
            tasks[task], functions[task] = list(names), function
            taken = Arguments(function)
            depends[task] = [name for name in domain.names if taken.path(name, taken.config(self._offered))]
            alone += [task] * is_alone
        functions = self._given(functions, args := dict(args or {}))
        enqueue = [checked(domain, each) for each in ([enqueue] if isinstance(enqueue, Mapping) else enqueue)]
        driver = Driver(
            functions,
            trials=trials,
            time=time,
            workers=workers,
            devices_per_trial=devices_per_trial,
            timeout=timeout,
            patience=patience,
            synchronous=synchronous,
            progress=progress,
            callbacks=callbacks,
            alone=alone,
        )
        folder = new_store(self._arguments.label) if store is None else store
        if store is None and not progress:
            print(f"The search is stored in {folder}", file=sys.stderr)
        options = self._study_options | study_options | {"tasks": tasks, "depends": depends}
        with open_study(folder, functions, allow_code_change, **options) as study:
            if study.stored_jobs and (stored := study.notes.get(SCORE_NOTE, "last")) != self._score:
                raise StoreError(f"can't resume: {folder} holds results with score={stored!r}. Use a new store")
            study.note(SCORE_NOTE, self._score)
            study.note(ARGS_NOTE, {name: _shown(value) for name, value in args.items()})
            for params in enqueue:
                study.enqueue(params, once=True)
            return driver.run(study)

    def _given(self, functions: Functions, args: Mapping[str, Any]) -> dict[str, Callable[..., Any]]:
        takers = {task: Arguments(function) for task, function in functions.items()}
        heads = {name.partition(".")[0] for name in self._offered} | {*self._offered}
        for name in flattened({k: args[k] for k in heads & args.keys()}, self._offered).keys() & self._offered:
            raise ValueError(f"args names {name!r}, which the search chooses; take it out of one of them")
        for name in args:
            if not any(each.path(name, each.config([*self._offered, *args])) for each in takers.values()):
                self._arguments.check([*self._offered, *args], needed=[name])
        bound = {task: each.given(args, self._offered) for task, each in takers.items()}
        for each in bound.values():
            each.check_supplied(self._offered)
        return {task: each.function for task, each in bound.items()}


def _shown(value: Any) -> Any:
    """An argument for the store, which may be a whole data set."""
    value = os.fspath(value) if isinstance(value, PurePath) else value
    is_plain = isinstance(value, int | float | None) or (isinstance(value, str) and len(value) < 1000)
    return value if is_plain else reprlib.repr(value)
