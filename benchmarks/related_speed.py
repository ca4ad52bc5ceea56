"""The time to start from a folder of stores, and for each later suggestion, beside a search without them."""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.arena.contenders.ours import new_study, workers_of
from benchmarks.arena.referee import Referee
from benchmarks.related import families, search_on, task_of

DISTINCT = 10  # searches, whose stores are then copied


def timed(task, seed: int, **options) -> tuple[float, float]:
    """Seconds until the first job, and milliseconds of deciding for each later one."""
    began = time.perf_counter()
    study = new_study(task, seed, minimize="loss", **options)
    study.release(study.ask())
    starting, study.thinking.seconds = time.perf_counter() - began, 0.0
    Referee(task, seed).play(lambda *_: workers_of(study, task), seed)
    return starting, 1000 * study.thinking.seconds / len(study.history.finished)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.related_speed", description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    args = parser.parse_args()
    for family in ("lcbench", "xgboost"):
        for fidelities in (False, True):
            with tempfile.TemporaryDirectory() as folder:
                for place in range(args.runs):
                    if place < DISTINCT:
                        search_on(families()[family]["history"][place], fidelities, store=Path(folder, str(place)))
                    else:
                        shutil.copytree(Path(folder, str(place % DISTINCT)), Path(folder, str(place)))
                tasks = [task_of(family, name, fidelities) for name in list(families()[family]["tasks"])[:3]]
                times = [[timed(task, 0), timed(task, 0, related=folder)] for task in tasks]
            (_, usual), (starting, each) = np.median(times, axis=0)
            print(
                f"{family}, {'with' if fidelities else 'no'} fidelities: start {starting:.2f} s; "
                f"a job {each:.1f} ms against {usual:.1f} ms, {each / usual:.2f}x",
                flush=True,
            )


if __name__ == "__main__":
    main()
