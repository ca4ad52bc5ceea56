"""What earlier searches on other tasks of a family save, against the same tuner without them.

Each seed draws its own earlier searches from the family's other tasks, and never has the task's own. Without
fidelities, a search has 40 trials and an earlier one 50. With them, each has the cost of 20 mean trainings. A
misleading search sought the worst setting. TPE first tries the winners of the same searches.
"""

import argparse
import json
import zlib
from collections import defaultdict
from dataclasses import replace
from functools import cache, partial

import numpy as np

import tuner
from benchmarks.arena import report
from benchmarks.arena.catalog import HOME, load
from benchmarks.arena.contenders.optuna_loop import optuna_study
from benchmarks.arena.contenders.ours import new_study, tuner_study, workers_of
from benchmarks.arena.referee import Referee, Task

TRIALS, EARLIER_TRIALS, TRAININGS = 40, 50, 20
TASKS = HOME / "related.json"  # by family: the tasks to search, with their constants, and those that only give history
SETUPS = ["1", "5", "25", "5 misleading"]  # how many earlier searches, and of what kind


@cache
def families() -> dict:
    return json.loads(TASKS.read_text())


def search_on(name: str, fidelities: bool, misleads: bool = False, **options) -> tuner.Result:
    problem, seed = load(name), zlib.crc32(name.encode()) >> 1
    sample = problem.truths([problem.decode(u) for u in np.random.default_rng(0).random((200, len(problem.dims)))])
    cost = float(sample["cost"].mean()) if fidelities else None
    task = Task(problem, TRAININGS * cost if cost else EARLIER_TRIALS, 0.0, 1.0, mean_cost=cost)
    with new_study(task, seed, **{"maximize" if misleads else "minimize": "loss"}, **options) as study:
        Referee(task, seed).play(lambda *_: workers_of(study, task), seed)
        return study.result()


earlier_run = cache(search_on)


def task_of(family: str, name: str, fidelities: bool) -> Task:
    task = Task(load(name), TRIALS, **families()[family]["tasks"][name])
    return replace(task, budget=TRAININGS * task.mean_cost) if fidelities else replace(task, mean_cost=None)


def history(family: str, name: str, setup: str, seed: int, fidelities: bool) -> list[tuner.Result] | None:
    """None if the family has too few tasks."""
    count, _, misleads = setup.partition(" ")
    others = [other for other in [*families()[family]["tasks"], *families()[family]["history"]] if other != name]
    chosen = np.random.default_rng(seed).permutation(others)[: int(count)].tolist()
    return [earlier_run(other, fidelities, bool(misleads)) for other in chosen] if len(chosen) == int(count) else None


def contenders(related: list[tuner.Result], fidelities: bool) -> dict:
    winners = [run.best.params for run in related if run.best]
    return {
        "Study": partial(tuner_study, related=related),
        "TunerSampler": partial(optuna_study, sampler="Tuner", prune=fidelities, related=related),
        "TPE": partial(optuna_study, sampler="TPE", prune=fidelities, enqueue=winners),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.related", description=__doc__)
    parser.add_argument("families", nargs="*", default=[name for name in families() if "-dev" not in name])
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--fidelities", action="store_true")
    parser.add_argument("--setups", nargs="+", default=SETUPS)
    parser.add_argument("--contenders", nargs="+", default=["Study", "TPE"], choices=contenders([], False))
    args = parser.parse_args()
    for family in args.families:
        if args.fidelities and not load(next(iter(families()[family]["tasks"]))).fidelity:
            continue
        names, runs = list(families()[family]["tasks"]), defaultdict(lambda: defaultdict(list))
        for name in names:
            task = task_of(family, name, args.fidelities)
            for seed in (zlib.crc32(f"{name}/{seed}".encode()) >> 1 for seed in range(args.seeds)):
                runs["cold"][name].append(Referee(task, seed).play(tuner_study, seed))
                for setup in args.setups:
                    related = history(family, name, setup, seed, args.fidelities)
                    for label in args.contenders if related else ():
                        played = Referee(task, seed).play(contenders(related, args.fidelities)[label], seed)
                        runs[f"{label}, {setup}"][name].append(played)
        print(family, "with fidelities" if args.fidelities else "without fidelities")
        cold = runs.pop("cold")
        for label, warm in runs.items():
            print(report.line(f"cold: {label}", report.compare(warm, cold), names), flush=True)


if __name__ == "__main__":
    main()
