"""Asynchronous against synchronous Thompson sampling, on Hartmann-6 and a simulated clock."""

from functools import partial

import numpy as np

import tuner
from benchmarks.talks.functions import HARTMANN_MINIMUM, cube, hartmann, vector
from benchmarks.talks.harness import Panel, best_so_far, main
from benchmarks.talks.simulation import simulate

WORKERS, DURATION = 8, 7
RUN_TIMES = {  # each with a mean of 1
    "constant": lambda rng: 1.0,
    "uniform": lambda rng: rng.uniform(0, 2),
    "exponential": lambda rng: rng.exponential(),
}


def run(run_time, synchronous, seed):
    rng = np.random.default_rng([1, seed, 1])
    study = tuner.Study(cube(6), minimize="y", method="ts", seed=seed)
    done = simulate(study, lambda job: (hartmann(vector(job.params)), run_time(rng)), DURATION, WORKERS, synchronous)
    least = HARTMANN_MINIMUM[6]
    return best_so_far([(now, y - least) for now, _, y in done], -least, evaluations=len(done))


def panels():
    contenders = {"asynchronous": False, "synchronous": True}
    return [
        Panel(
            f"{name} run times",
            "time, in mean run times",
            "regret",
            DURATION,
            partial(run, draw),
            contenders,
            log=False,
        )
        for name, draw in RUN_TIMES.items()
    ]


if __name__ == "__main__":
    main("asynchronous", panels, seeds=8)
