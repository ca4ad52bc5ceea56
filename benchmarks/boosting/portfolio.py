"""Rebuild the portfolios that `integrations.lightgbm` and `integrations.xgboost` ship.

Each public table is searched without a portfolio. Every winner is then cross-validated on every table.
"""

import argparse
import importlib
import json
import math
import time

import numpy as np

from integrations.boosting.data import Table
from integrations.boosting.library import DEFAULT_ROUNDS, METRICS
from integrations.boosting.portfolio import path_of
from integrations.boosting.search import ROUNDS, native
from integrations.boosting.training import Trainer, random_folds

from . import tables

ROWS, VALID_ROWS, COMPARED_AT = 6_000, 2_000, 333  # the last is in rounds


def rounded(value):
    return float(f"{value:.4g}") if isinstance(value, float) else value


def winner(tune, table: tables.Table, seconds: float) -> dict:
    result = tune(table.x, table.y, time=seconds, task=table.task, threads=1, portfolio=False, seed=0)
    (metric,) = result.problem.objectives
    best = min(result.trials, key=lambda trial: trial.metrics.get(metric, math.inf))
    return {name: rounded(value) for name, value in best.params.items()}


def measured(library, table: tables.Table, settings: list[dict], own: int) -> dict:
    """`own` is the place of the table's winner."""
    data = Table.of(table.x, table.y, table.task, None)
    fixed, folds = library.fixed(data, METRICS[data.kind][0], 1, 0), random_folds(data, np.random.default_rng(1))
    trainer, found = Trainer(library, data, fixed, 1, folds), {"loss": [], "seconds": []}
    used = range(min(len(folds), math.ceil(VALID_ROWS / len(folds[0][1]))))
    found["default_rounds"] = trainer.validate({"learning_rate": library.default_rate}, DEFAULT_ROUNDS, used).rounds
    for place, setting in enumerate(settings):
        began, params = time.process_time(), native(trainer, setting | {ROUNDS: COMPARED_AT})
        outcome = trainer.validate(params, COMPARED_AT, used)
        found["loss"].append(float(f"{outcome.score:.5g}"))
        found["seconds"].append(round(time.process_time() - began, 3))
        if place == own:
            found["useful_shrinkage"] = rounded(outcome.rounds * params["learning_rate"])
    return found


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.boosting.portfolio", description=__doc__)
    parser.add_argument("libraries", nargs="*", default=["lightgbm", "xgboost"])
    parser.add_argument("--seconds", type=float, default=25, help="for each search")
    args = parser.parse_args()
    data = {name: tables.load(name, most_rows=ROWS) for name in tables.PORTFOLIO}
    for name in args.libraries:
        tune = importlib.import_module(f"integrations.{name}").tune
        settings = [winner(tune, table, args.seconds) for table in data.values()]
        results = {table: measured(tune.__self__, data[table], settings, own) for own, table in enumerate(data)}
        listed = ",\n".join(f"  {json.dumps(setting)}" for setting in settings)
        by_table = ",\n".join(f"  {json.dumps(table)}: {json.dumps(each)}" for table, each in results.items())
        path_of(name).write_text(f'{{"settings": [\n{listed}\n], "tables": {{\n{by_table}\n}}}}\n', encoding="utf-8")
        print(f"Wrote {path_of(name)}", flush=True)


if __name__ == "__main__":
    main()
