"""A real network under a limit on its measured prediction time: scikit-learn's MLP on its 8 x 8 digits."""

import time
import timeit
import warnings

import numpy as np
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

import tuner
from benchmarks.talks.harness import Panel, best_so_far, main

TRAININGS, EPOCHS = 16, 10
SPACE = {
    "width": tuner.Int(4, 256, log=True),
    "depth": tuner.Int(1, 3),
    "lr": tuner.Float(1e-4, 1, log=True),
    "decay": tuner.Float(1e-6, 10, log=True),
}
REFERENCE = {"width": 32, "depth": 1, "lr": 0.01, "decay": 1e-4}  # a network may be as slow as this one
X, Y = load_digits(return_X_y=True)
X = X / 16


def trained(params, rows, epochs):
    layers = [params["width"]] * params["depth"]
    model = MLPClassifier(
        layers, learning_rate_init=params["lr"], alpha=params["decay"], max_iter=epochs, random_state=0
    )
    with warnings.catch_warnings(action="ignore"):
        return model.fit(X[:rows], Y[:rows])


def milliseconds(params):
    model = trained(params, 20, 1)
    return 1e3 * min(timeit.repeat(lambda: model.predict(X), timer=time.process_time, number=1, repeat=3))


def run(contender, seed):
    method, tasks = contender
    limits = {"ms": tuner.AtMost(milliseconds(REFERENCE))}
    study = tuner.Study(SPACE, minimize="error", constraints=limits, tasks=tasks, method=method, seed=seed)
    measures = {"ms": milliseconds, "error": lambda p: np.mean(trained(p, 1000, EPOCHS).predict(X[1000:]) != Y[1000:])}
    found, timings = [], 0
    while job := study.poll(trials=TRAININGS):
        metrics = {name: measures[name](job.params) for name in study.problem.tasks[job.task]}
        study.tell(job, metrics)
        timings += "ms" in metrics
        found += [(study.trained, study.best.metrics["error"])] if study.best else []
    return best_so_far(found, 0.9, timings=timings)


def panels():
    apart = {"train": "error", "time": "ms"}
    contenders = {
        "eic, coupled": ("eic", None),
        "pesc, coupled": ("pesc", None),
        "eic, timing first": ("eic", apart),
        "pesc, decoupled": (tuner.methods.PESC(costs={"train": 10, "time": 1}), apart),
    }
    return [Panel("MLP on digits", "trainings", "best feasible test error", TRAININGS, run, contenders)]


if __name__ == "__main__":
    main("network", panels, seeds=6)
