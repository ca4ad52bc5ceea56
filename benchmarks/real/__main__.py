"""Real training on the wall clock, with start-up and thinking included, beside Optuna with the same workers.

Each worker has one thread. The winner by validation error is judged by its test error, which no tuner is given.
"""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import tuner
from benchmarks.real.peers import theirs
from benchmarks.real.tasks import TASKS


def ours(name: str, seconds: float, workers: int, seed: int, folder: Path) -> tuple[float, int]:
    task = TASKS[name]
    fidelity = {"rows": tuner.Fidelity(task.rows // 9, task.rows)} if task.rows else {}
    fidelity["steps"] = tuner.Fidelity(1, task.steps, resumable=True)
    limits = {"latency_ms": tuner.AtMost(task.limit_ms)} if task.latency else None

    @tuner.tune(task.space, fidelity=fidelity, minimize="error", constraints=limits)
    def train(trial, steps, rows=None, **params):
        run = task.start(params, rows, steps)
        if run.kept:
            trial.keep(**run.kept)
        for _ in trial.steps():
            run.step()
            trial.report(error=run.error("valid"))
        return {**trial.metrics, "test": run.error("test")}

    if task.latency:
        train.measure("latency_ms")(lambda width, depth: task.latency(width, depth))
    result = train.run(time=seconds, workers=workers, seed=seed, store=folder, progress=False)
    return result.best.metrics["test"] if result.best else np.nan, len(result.trials)


CONTENDERS = {
    "tuner": ours,
    "tpe-hyperband": partial(theirs, "TPE", "hyperband"),
    "tpe-median": partial(theirs, "TPE", "median"),
    "gp": partial(theirs, "GP", None),
}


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
