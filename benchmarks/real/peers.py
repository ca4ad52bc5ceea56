"""Optuna on the same tasks: a process for each worker, on one journal, ended when the time is up."""

import multiprocessing
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import optuna

import tuner
from benchmarks.real.tasks import TASKS, Task


def objective(task: Task, prune: bool, trial) -> float:
    params = {
        name: (trial.suggest_int if isinstance(d, tuner.Int) else trial.suggest_float)(name, d.low, d.high, log=d.log)
        for name, d in task.space.items()
    }
    if task.latency:
        trial.set_constraint("latency_ms", excess := task.latency(**params) - task.limit_ms)
        if excess > 0:
            raise optuna.TrialPruned
    run = task.start(params, task.rows, task.steps)
    for step in range(1, task.steps + 1):
        run.step()
        if prune and step < task.steps:
            trial.report(run.error("valid"), step)
            if trial.should_prune():
                raise optuna.TrialPruned
    trial.set_user_attr("test", run.error("test"))
    return run.error("valid")


def optuna_study(folder: Path, **options):
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(folder / "journal")))
    return optuna.create_study(study_name="real", storage=storage, load_if_exists=True, **options)


def optuna_worker(name: str, sampler: str, pruner: str | None, seed: int, folder: Path) -> None:
    warnings.simplefilter("ignore")
    task, chosen = TASKS[name], getattr(optuna.samplers, f"{sampler}Sampler")(seed=seed)
    pruners = {"hyperband": optuna.pruners.HyperbandPruner(1, task.steps), "median": optuna.pruners.MedianPruner()}
    study = optuna_study(folder, sampler=chosen, pruner=pruners.get(pruner))
    study.optimize(partial(objective, task, pruner is not None))


def theirs(
    sampler: str, pruner: str | None, name: str, seconds: float, workers: int, seed: int, folder: Path
) -> tuple[float, int]:
    study, spawn = optuna_study(folder), multiprocessing.get_context("spawn")
    work = partial(optuna_worker, name, sampler, pruner)
    crew = [spawn.Process(target=work, args=(100 * seed + k, folder)) for k in range(workers)]
    for worker in crew:
        worker.start()
    time.sleep(seconds)
    trials, crashed = study.trials, not all(worker.is_alive() for worker in crew)
    for worker in crew:
        worker.kill()
    if crashed:
        raise RuntimeError("an Optuna worker ended early, so its result would mean nothing")
    best = min((trial for trial in trials if trial.state.name == "COMPLETE"), key=lambda t: t.value, default=None)
    return best.user_attrs["test"] if best else np.nan, len(trials)
