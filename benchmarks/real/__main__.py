"""Real training on the wall clock, with start-up and thinking included, beside Optuna with the same workers.

Each worker has one thread. The winner by validation error is judged by its test error, which no tuner is given.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import tuner
from benchmarks.real.tasks import TASKS, Task


def ours(name: str, seconds: float, workers: int, seed: int, folder: Path) -> tuple[float, int]:
    task = TASKS[name]
    fidelity = {
        "rows": tuner.Fidelity(task.rows // 9, task.rows),
        "steps": tuner.Fidelity(1, task.steps, resumable=True),
    }
    limits = {"latency_ms": tuner.AtMost(task.limit_ms)} if task.latency else None

    @tuner.tune(task.space, fidelity=fidelity, minimize="error", constraints=limits)
    def train(trial, rows, steps, **params):
        run = task.start(params, rows, steps)
        if run.kept:
            trial.keep(**run.kept)
        for step in range(trial.start, steps):
            run.step()
            trial.report(step + 1, error=run.error("valid"))
        return {**trial.metrics, "test": run.error("test")}

    if task.latency:
        train.measure("latency_ms")(lambda width, depth: task.latency(width, depth))
    result = train.run(time=seconds, workers=workers, seed=seed, store=folder, progress=False)
    return result.best.metrics["test"] if result.best else np.nan, len(result.trials)


def objective(task: Task, prune: bool, trial) -> float:
    import optuna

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
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(folder / "journal")))
    return optuna.create_study(study_name="real", storage=storage, load_if_exists=True, **options)


def optuna_worker(name: str, sampler: str, seed: int, folder: Path) -> None:
    import optuna

    warnings.simplefilter("ignore")
    task, chosen = TASKS[name], getattr(optuna.samplers, f"{sampler}Sampler")(seed=seed)
    study = optuna_study(folder, sampler=chosen, pruner=optuna.pruners.HyperbandPruner(1, task.steps))
    study.optimize(partial(objective, task, sampler == "TPE"))


def theirs(sampler: str, name: str, seconds: float, workers: int, seed: int, folder: Path) -> tuple[float, int]:
    study, spawn = optuna_study(folder), multiprocessing.get_context("spawn")
    crew = [spawn.Process(target=optuna_worker, args=(name, sampler, 100 * seed + k, folder)) for k in range(workers)]
    for worker in crew:
        worker.start()
    time.sleep(seconds)
    trials = study.trials
    for worker in crew:
        worker.kill()
    best = min((trial for trial in trials if trial.state.name == "COMPLETE"), key=lambda t: t.value, default=None)
    return best.user_attrs["test"] if best else np.nan, len(trials)


CONTENDERS = {"tuner": ours, "tpe-hyperband": partial(theirs, "TPE"), "gp": partial(theirs, "GP")}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.real", description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--seconds", type=float, default=45)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    args = parser.parse_args()
    if args.workers < (cores := len(os.sched_getaffinity(0))):
        parser.error(f"with {cores} cores our workers would get more threads than Optuna's; use taskset")
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    for contender in args.contenders:
        outcomes = []
        for seed in range(args.seeds):
            with tempfile.TemporaryDirectory() as folder:
                outcomes.append(CONTENDERS[contender](args.task, args.seconds, args.workers, seed, Path(folder)))
        errors, trials = np.array(outcomes).T
        each = " ".join(f"{error:.4f}" for error in errors)
        print(
            f"{args.task} {contender}: test error {errors.mean():.4f} ({each}), {trials.mean():.0f} trials", flush=True
        )


if __name__ == "__main__":
    main()
