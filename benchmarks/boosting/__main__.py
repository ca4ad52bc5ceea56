"""`integrations.lightgbm.tune` and `integrations.xgboost.tune` beside their peers: test loss for wall time.

A contender is a name and its seconds, such as `flaml:30`. Runs are added to `--log`, and those in it are not repeated.
"""

import argparse
import importlib
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.arena import records

from . import peers, tables

RECORDED = Path(__file__).with_name("peers.jsonl")


def ours(library: str, table: tables.Table, seconds: float, seed: int):
    tune = importlib.import_module(f"integrations.{library}").tune
    return tune(table.x, table.y, time=seconds, task=table.task, threads=1, seed=seed).model()


CONTENDERS = {"tune": ours, "flaml": peers.flaml, "tpe": peers.tpe, "defaults": peers.defaults}


def play(contender: str, library: str, table: str, seed: int) -> dict:
    name, _, seconds = contender.partition(":")
    data, began = tables.load(table, seed), time.perf_counter()
    model = CONTENDERS[name](library, data, float(seconds or 0), seed)
    return {"seconds": round(time.perf_counter() - began, 1), "loss": float(f"{data.loss(model):.6g}")}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.boosting", description=__doc__)
    parser.add_argument("contenders", nargs="*", default=["defaults", "flaml:30", "tpe:30", "tune:15"])
    parser.add_argument("--libraries", nargs="+", default=["lightgbm", "xgboost"])
    parser.add_argument("--tables", nargs="+", default=tables.UNSEEN)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--log", type=Path, help=f"{RECORDED.name}, beside this file, has the peers' recorded runs")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    known, rows = records.read(args.log) if args.log else [], []
    for seed in range(args.seeds):
        for library in args.libraries:
            for table in args.tables:
                for contender in args.contenders:
                    job = {"contender": contender, "library": library, "table": table, "seed": seed}
                    if not (row := next((each for each in known if job.items() <= each.items()), None)):
                        with threadpool_limits(1):
                            row = job | play(**job)
                        if args.log:
                            records.append(args.log, row)
                    rows.append(row)
    runs = pd.DataFrame(rows)
    print(runs.pivot_table("loss", ["library", "table"], "contender").to_string(float_format="{:.4g}".format))
    print("Mean seconds:", runs.pivot_table("seconds", "library", "contender").round(1), sep="\n")
    losses = runs.pivot_table("loss", ["library", "table", "seed"], "contender")
    ratios = np.exp(np.log(losses.div(losses.iloc[:, 0], axis=0)).groupby("library").mean())
    print(f"Over the loss of {losses.columns[0]}, as geometric means:", ratios.round(4), sep="\n")


if __name__ == "__main__":
    main()
