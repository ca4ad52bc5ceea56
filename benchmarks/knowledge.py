"""What a guess saves when it is good, and costs when it is bad, against the same tuner without.

A good guess is the setting at the best 1% of a random sample, and a bad one at the worst 10%. An expert's guess is the
winner of 50 trials on the same task, with each number off by a twentieth of its range.
"""

import argparse
import json
from dataclasses import replace
from functools import cache, partial

import numpy as np

import tuner
from benchmarks.arena import report
from benchmarks.arena.catalog import HOME, load
from benchmarks.arena.contenders.ours import tuner_space, tuner_study
from benchmarks.arena.referee import Referee, Task

TRIALS = 40


def guess(problem, rank: float, seed: int) -> dict:
    settings = [problem.decode(u) for u in np.random.default_rng(seed).random((500, len(problem.dims)))]
    return settings[np.argsort(problem.truths(settings)["loss"])[int(rank * len(settings))]]


@cache
def earlier_run(name: str) -> tuner.Result:
    problem = load(name)
    study = tuner.Study(tuner_space(problem.dims), seed=0, minimize="loss")
    for _ in range(50):
        job = study.ask()
        study.tell(job, problem.truth(job.params)["loss"])
    return study.result()


def expert_guess(name: str, seed: int) -> dict:
    result = earlier_run(name)
    space = result.problem.domain
    errors = np.random.default_rng(seed).normal(0, 0.05, (1, space.width)) * ~space.categorical
    return space.decode(space.snap(space.encode(result.best.params) + errors)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    seeds, suites = parser.parse_args().seeds, json.loads((HOME / "tasks.json").read_text())
    runs: dict[str, dict[str, list]] = {}
    for suite in ("epochs", "data"):
        tasks = dict([*suites[suite].items()][:4] + [*suites[f"{suite}-dev"].items()][:4])
        for place, (name, constants) in enumerate(tasks.items()):
            task = replace(Task(load(name), **constants), mean_cost=None, budget=TRIALS)
            for seed in range(place * seeds, (place + 1) * seeds):  # so that a lucky start is not shared between tasks
                for label, knowledge in {
                    "nothing": {},
                    "expert's guess": {"guess": expert_guess(name, seed)},
                    "good guess": {"guess": guess(task.problem, 0.01, seed)},
                    "bad guess": {"guess": guess(task.problem, 0.9, seed)},
                }.items():
                    played = Referee(task, seed).play(partial(tuner_study, **knowledge), seed)
                    runs.setdefault(label, {}).setdefault(name, []).append(played)
    without = runs.pop("nothing")
    for label, with_it in runs.items():
        print(report.line(f"nothing: {label}", report.compare(with_it, without), list(without)))


if __name__ == "__main__":
    main()
