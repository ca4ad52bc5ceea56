"""TunerSearchCV beside RandomizedSearchCV and HalvingRandomSearchCV: held-out score against CPU time.

The peers run first. TunerSearchCV then runs as a drop-in, with the same n_iter, and with fewer settings. Times
include the refit. Data: Protein structure (Rana 2013, UCI), from ARENA_DATA, and scikit-learn's digits.
"""

import argparse
import time
import warnings

import numpy as np
from scipy import stats
from sklearn.datasets import load_digits
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.model_selection import HalvingRandomSearchCV, RandomizedSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from benchmarks.arena.problems import DATA
from integrations.sklearn import TunerSearchCV

SETTINGS = 30


def protein():
    data = np.load(DATA / "uci_regression" / "protein.npz")
    space = {
        "svr__C": stats.loguniform(1e-2, 1e2),
        "svr__gamma": stats.loguniform(1e-3, 1e1),
        "svr__epsilon": stats.loguniform(1e-1, 1e1),
    }
    return make_pipeline(StandardScaler(), SVR()), space, data["x"], data["y"], 3_000


def digits():
    space = {"C": stats.loguniform(1e-2, 1e3), "gamma": stats.loguniform(1e-6, 1e-1)}
    return SVC(), space, *load_digits(return_X_y=True), 1_200


def searches(model, space, seed):
    shared = {"cv": 3, "random_state": seed}
    yield f"RandomizedSearchCV({SETTINGS})", RandomizedSearchCV(model, space, n_iter=SETTINGS, **shared)
    halving = {"n_candidates": SETTINGS, "min_resources": "exhaust", "return_train_score": False}
    yield f"HalvingRandomSearchCV({SETTINGS})", HalvingRandomSearchCV(model, space, **halving, **shared)
    for settings in (SETTINGS, 10):
        yield f"TunerSearchCV({settings})", TunerSearchCV(model, space, n_iter=settings, **shared)


def main() -> None:
    tasks = {task.__name__: task for task in (digits, protein)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=list(tasks))
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--only", default="", help="run only searches whose name contains this")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for task in args.tasks:
        model, space, x, y, rows = tasks[task]()
        split = train_test_split(x, y, train_size=rows, test_size=min(len(y) - rows, 4_000), random_state=0)
        x_train, x_test, y_train, y_test = split
        results: dict[str, list] = {}
        for seed in range(args.seeds):
            for name, search in searches(model, space, seed):
                if args.only in name:
                    began = time.process_time()
                    search.fit(x_train, y_train)
                    spent = time.process_time() - began
                    results.setdefault(name, []).append((spent, search.best_score_, search.score(x_test, y_test)))
        print(f"{task}, {rows} rows, {args.seeds} seeds")
        for name, runs in results.items():
            seconds, validated, held_out = np.mean(runs, axis=0)
            print(f"  {name:28} {seconds:6.1f} s   cv {validated:.4f}   held out {held_out:.4f}", flush=True)


if __name__ == "__main__":
    main()
