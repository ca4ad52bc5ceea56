"""Local penalisation against one evaluation at a time and against batches filled at random."""

from functools import partial

import numpy as np
from sklearn.svm import SVR

import tuner
from benchmarks.talks.functions import cube, gsobol, vector
from benchmarks.talks.harness import Panel, best_so_far, data_file, main
from benchmarks.talks.simulation import simulate
from tuner.methods import UCB

ROWS = 700  # of the protein data to train on, and as many to test on: an SVR on all 45,730 takes minutes
SVR_SPACE = {
    "C": tuner.Float(0.01, 300, log=True),
    "gamma": tuner.Float(1e-4, 30, log=True),
    "epsilon": tuner.Float(0.01, 10, log=True),
}


class Bound(UCB):
    """The usual first design starts near the middle, which is where gSobol has its minimum."""

    def initial(self, context):
        return context.problem.domain.draw(context.rng, context.admit, context.fixed)


class RandomFill(Bound):
    def choose(self, context):
        return self.initial(context) if context.history.running else super().choose(context)


def contenders(batch):
    return {
        "sequential ucb": (Bound(beta=4), 1),
        "random fill": (RandomFill(beta=4), batch),
        "lp": (Bound(beta=4, pending="penalise"), batch),
        "ucb, believing": (Bound(beta=4), batch),
    }


def run(space, function, rounds, contender, seed):
    method, batch = contender
    study = tuner.Study(space, minimize="y", method=method, seed=seed)
    done = simulate(study, lambda job: (function(job.params), 1.0), rounds, batch, synchronous=True)
    return best_so_far([(now, y) for now, _, y in done], done[0][2])


def protein():
    data = np.load(data_file("uci_regression", "protein.npz"))
    rows = np.random.default_rng(0).permutation(len(data["y"]))[: 2 * ROWS]
    x, y = data["x"][rows], data["y"][rows].ravel()
    x = (x - x[:ROWS].mean(0)) / x[:ROWS].std(0)
    return lambda params: float(
        np.sqrt(np.mean((SVR(**params).fit(x[:ROWS], y[:ROWS]).predict(x[ROWS:]) - y[ROWS:]) ** 2))
    )


def panels():
    def sobol(inputs):
        return partial(run, cube(inputs, -5, 5), lambda params: gsobol(vector(params)), 8)

    svr = partial(run, SVR_SPACE, protein(), 6)
    return [
        *(
            Panel(f"gSobol, {d} inputs, batch 10", "rounds", "best value", 8, sobol(d), contenders(10))
            for d in (2, 5, 10)
        ),
        Panel("SVR on protein, batch 5", "rounds", "test RMSE", 6, svr, contenders(5), log=False),
    ]


if __name__ == "__main__":
    main("batches", panels, seeds=3)
