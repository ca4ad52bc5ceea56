"""Train many configurations of a real task, and keep their curves as a table for the arena's `own` suite."""

from __future__ import annotations

import argparse
import json
import time

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc, rankdata
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel

import tuner
from benchmarks.real.tasks import TASKS, Task

from .problems import Dim, Problem
from .real import TABLES, unit


def train(task: Task, params: dict) -> tuple[list[float], float]:
    """The validation curve, and its CPU seconds."""
    began, run, curve = time.process_time(), task.start(params, task.rows, task.steps), []
    for _ in range(task.steps):
        run.step()
        curve.append(run.error("valid"))
    return curve, time.process_time() - began


def regression(units: np.ndarray, errors: np.ndarray) -> dict[str, np.ndarray]:
    """What `Curves` needs: a Matern regression on each step's normal scores, with the last step's length-scales."""
    scores = ndtri((rankdata(errors, axis=0) - 0.5) / len(errors))
    kernel = Matern(np.ones(units.shape[1]), (0.05, 30), nu=2.5) + WhiteKernel(0.05, (1e-3, 1))
    kernel = GaussianProcessRegressor(kernel).fit(units, scores[:, -1]).kernel_
    weights = np.linalg.solve(kernel(units), scores)
    return {"scales": kernel.k1.length_scale, "weights": weights, "residuals": scores - kernel.k1(units) @ weights}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.arena.measure", description=__doc__)
    parser.add_argument("task", choices=[name for name, task in TASKS.items() if task.rows is None])
    parser.add_argument("--runs", type=int, default=256)
    args = parser.parse_args()
    task, kinds = TASKS[args.task], {tuner.Int: "int", tuner.Float: "float"}
    dims = [
        {"name": n, "kind": kinds[type(d)], "low": d.low, "high": d.high, "log": d.log} for n, d in task.space.items()
    ]
    problem = Problem([Dim(**d) for d in dims])
    chosen = [problem.decode(point) for point in qmc.Sobol(len(dims), seed=0).random(args.runs)]
    train(task, chosen[0])  # imports and data are not part of a run's cost
    errors, seconds = map(np.array, zip(*(train(task, params) for params in chosen)))
    x = np.array([list(params.values()) for params in chosen])
    table = {"x": x, "error": errors, "seconds": seconds, **regression(unit(problem.dims, x), errors)}
    TABLES.mkdir(exist_ok=True)
    np.savez_compressed(TABLES / f"{args.task}.npz", dims=json.dumps(dims), **table)


if __name__ == "__main__":
    main()
