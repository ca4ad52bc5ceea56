"""Whole searches on real data, by the wall clock.

Run `ARENA_DATA=folder python -m benchmarks.nas_search cifar --time 5m --workers 2`, or compare methods at equal time
with `... protein --time 45s --methods auto,random,evolution --seeds 3`. The folder holds `cifar10` (Krizhevsky, Nair
and Hinton 2009), of which 5,000 training images are used, and `uci_regression/protein.npz` (Rana 2013).
"""

import argparse
import itertools
import os
import statistics
import tempfile
import time
from pathlib import Path

import nas

DATA = Path(os.environ.get("ARENA_DATA", "data"))
TASKS = {
    "cifar": ({"data": DATA / "cifar10", "limit": 5000, "max_latency_ms": 5.0}, "test_accuracy"),
    "protein": ({"data": DATA / "uci_regression" / "protein.npz", "test": 5000}, "test_error"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--time", default="5m")
    parser.add_argument("--workers", default="1")
    parser.add_argument("--methods", default="auto", help="with commas")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="a new folder to keep the stores in")
    args = parser.parse_args()
    (options, metric), scores = TASKS[args.task], {method: [] for method in args.methods.split(",")}
    with tempfile.TemporaryDirectory() as scratch:
        for seed, method in itertools.product(range(args.seeds), scores):
            store, began = Path(args.keep or scratch, f"{args.task}-{method}-{seed}"), time.monotonic()
            given = {"time": args.time, "workers": args.workers, "method": method, "seed": seed, "store": store}
            result = nas.search(**options, **given, progress=False)
            print(f"\n{method}, seed {seed}, {time.monotonic() - began:.1f} s\n{result}", flush=True)
            scores[method].append(result.best.metrics[metric])
    for method, values in scores.items():
        print(f"{method:10} {metric} {statistics.mean(values):.4f}  ({', '.join(f'{v:.4f}' for v in values)})")


if __name__ == "__main__":
    main()
