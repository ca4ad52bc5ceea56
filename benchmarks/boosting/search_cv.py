"""TunerSearchCV on boosted trees, with and without the portfolio, beside scikit-learn's searches: loss and time."""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.model_selection import HalvingRandomSearchCV, RandomizedSearchCV
from threadpoolctl import threadpool_limits

from integrations.sklearn import TunerSearchCV

from . import peers, tables

ROWS = 3_000
TABLES = [name for name in tables.UNSEEN if name not in ("letter", "satimage", "nycflights13/flights")]  # the slowest
SHARED = {
    "learning_rate": stats.loguniform(0.01, 0.5),
    "colsample_bytree": stats.uniform(0.2, 0.8),
    "reg_lambda": stats.loguniform(1e-3, 100),
}
SPACES = {
    "lightgbm": SHARED | {"num_leaves": stats.randint(2, 128), "min_child_samples": stats.randint(1, 200)},
    "xgboost": SHARED | {"max_depth": stats.randint(1, 12), "min_child_weight": stats.loguniform(0.01, 200)},
}
SEARCHES = {
    "random 20": (RandomizedSearchCV, {"n_iter": 20}),
    "halving 20": (
        HalvingRandomSearchCV,
        {"n_candidates": 20, "min_resources": "exhaust", "return_train_score": False},
    ),
    "cold 10": (TunerSearchCV, {"n_iter": 10, "portfolio": False}),
    "portfolio 10": (TunerSearchCV, {"n_iter": 10}),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.boosting.search_cv", description=__doc__)
    parser.add_argument("--libraries", nargs="+", default=list(SPACES))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--only", default="", help="run only searches whose name contains this")
    args, rows = parser.parse_args(), []
    warnings.simplefilter("ignore")
    for library in args.libraries:
        for seed, name in ((seed, name) for seed in range(args.seeds) for name in TABLES):
            table = tables.load(name, seed, ROWS)
            scoring = "neg_root_mean_squared_error" if table.task == "regression" else "neg_log_loss"
            model = peers.estimator(library, table, seed)
            usual = table.loss(peers.defaults(library, table, 0, seed))
            for label, (kind, options) in (each for each in SEARCHES.items() if args.only in each[0]):
                began = time.process_time()
                with threadpool_limits(1):
                    search = kind(model, SPACES[library], cv=3, scoring=scoring, random_state=seed, **options)
                    search.fit(table.x, table.y)
                seconds = time.process_time() - began
                rows.append((library, label, seconds, table.loss(search) / usual))
    runs = pd.DataFrame(rows, columns=["library", "search", "CPU seconds", "test loss over the defaults'"])
    print(
        "Geometric means:", np.exp(np.log(runs.set_index(["library", "search"])).groupby(level=[0, 1]).mean()), sep="\n"
    )


if __name__ == "__main__":
    main()
