"""Add-GP-UCB against GP-UCB, on a sum of Hartmann-3 functions and on the same sum rotated, which is not additive."""

from functools import partial

import numpy as np
from scipy.stats import ortho_group

import tuner
from benchmarks.talks.functions import HARTMANN_MINIMUM, cube, hartmann, vector
from benchmarks.talks.harness import Panel, best_so_far, main
from benchmarks.talks.simulation import simulate
from tuner.methods import AddUCB

EVALUATIONS = 120
MINIMISER = np.array([0.114614, 0.555649, 0.852547])  # of Hartmann-3


def run(inputs, rotated, method, seed):
    rng = np.random.default_rng([1, seed, 1])
    triples, best = rng.permutation(inputs).reshape(-1, 3), np.empty(inputs)
    best[triples] = MINIMISER
    rotation = ortho_group.rvs(inputs, random_state=rng) if rotated else np.eye(inputs)
    centre = rng.uniform(0.2, 0.8, inputs) if rotated else best  # where the minimum is

    def evaluate(job):
        x = best + rotation @ (vector(job.params) - centre)
        return np.mean([hartmann(x[triple]) for triple in triples]) - HARTMANN_MINIMUM[3], 1.0

    if method == "given":
        method = AddUCB(groups=[[f"x{k}" for k in triple] for triple in triples])
    done = simulate(tuner.Study(cube(inputs), minimize="y", method=method, seed=seed), evaluate, EVALUATIONS)
    return best_so_far([(now, y) for now, _, y in done], done[0][2])


def panels():
    def panel(inputs, rotated):
        contenders = {"random": "random", "ucb": "ucb", "ei": "ei", "add-ucb, learned": "add-ucb"}
        contenders |= {} if rotated else {"add-ucb, true groups": "given"}
        title = f"{inputs} inputs, {'rotated' if rotated else 'additive'}"
        return Panel(title, "evaluations", "regret", EVALUATIONS, partial(run, inputs, rotated), contenders, log=False)

    return [panel(inputs, rotated) for inputs in (24, 108) for rotated in (False, True)]


if __name__ == "__main__":
    main("high_dimensions", panels, seeds=3)
