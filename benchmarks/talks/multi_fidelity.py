"""BOCA and MF-GP-UCB against GP-UCB and EI, on a supernova likelihood and on an SVM for 20 Newsgroups.

A run costs the product of its two fidelities, as in the paper. Only results at full fidelity count.
"""

import itertools
import math
from functools import partial

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import RegularGridInterpolator
from scipy.optimize import minimize
from scipy.sparse import csr_matrix
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

import tuner
from benchmarks.talks.harness import Panel, best_so_far, data_file, main
from benchmarks.talks.simulation import simulate
from tuner.methods import BOCA, MFGPUCB

BUDGET = 20  # full trainings
COSMOS = {"hubble": tuner.Float(60, 80), "matter": tuner.Float(0, 1), "energy": tuner.Float(0, 1)}
COSMOS_AXES = {"rows": tuner.Fidelity(50, 192), "grid": tuner.Fidelity(100, 1_000_000)}
SVM = {"penalty": tuner.Float(1e-7, 1e-1, log=True), "step": tuner.Float(1e-1, 1e3, log=True)}
SVM_AXES = {"rows": tuner.Fidelity(5_000, 15_000), "iterations": tuner.Fidelity(20, 100)}


def supernova():
    """How far the mean log-likelihood is below its maximum."""
    table = np.genfromtxt(data_file("supernova", "davis2007.csv"), delimiter=",", names=True)
    table = np.random.default_rng(0).permutation(table)

    def misfit(hubble, matter, energy, rows=192, grid=10_000):
        z, mu, sigma = (table[name][:rows] for name in ("z", "mu", "sigma"))
        t = np.linspace(1, 1 + z.max(), grid)
        rate = np.sqrt((max(0, 1 - matter - energy) * t + matter) * t * t * t + energy)
        distance = 299792.458 * (1 + z) / hubble * np.interp(1 + z, t, cumulative_trapezoid(1 / rate, t, initial=0))
        return float(np.mean(0.5 * ((mu - 5 * np.log10(distance) - 25) / sigma) ** 2 + np.log(2.5066283 * sigma)))

    least = minimize(lambda x: misfit(*x), [66, 0.1, 0.8], method="Nelder-Mead", tol=1e-8).fun
    print(f"the supernova likelihood peaks at {-least:.5f}")
    return lambda **values: misfit(**values) - least + 1e-6


def newsgroups():
    """Test error of a linear SVM on 100 latent topics: trained on a grid, then interpolated so that seeds are cheap."""
    data = np.load(data_file("newsgroups", "counts.npz"))
    counts = csr_matrix((data["data"], data["indices"], data["indptr"]), data["shape"], np.float32)
    x = TruncatedSVD(100, n_iter=2, random_state=0).fit_transform(
        TfidfTransformer(sublinear_tf=True).fit_transform(counts)
    )
    order = np.random.default_rng(0).permutation(len(x))
    x, y = normalize(x - x.mean(0))[order].astype(np.float32), data["y"][order]
    x, signs = np.c_[x, np.full(len(x), 0.2, np.float32)], (2 * np.eye(20, dtype=np.float32) - 1)[y]
    grids = [np.geomspace(d.low, d.high, 7) for d in SVM.values()] + [[5_000, 8_660, 15_000], range(20, 101, 10)]

    def train(penalty, step, rows):
        weights, velocity = np.zeros((2, x.shape[1], 20), np.float32)
        for iteration in range(1, 101):
            slope = x[:rows].T @ (signs[:rows] * (signs[:rows] * (x[:rows] @ weights) < 1)) / rows
            velocity = 0.9 * velocity + slope
            weights = (weights + step * velocity) / (1 + 10 * step * penalty)
            if iteration in grids[3]:
                yield np.mean((x[15_000:] @ weights).argmax(1) != y[15_000:])

    errors = [list(train(float(a), float(b), rows)) for a, b, rows in itertools.product(*grids[:3])]
    table = RegularGridInterpolator(
        [np.log(g) for g in grids], np.reshape(errors, [len(g) for g in grids]), bounds_error=False, fill_value=None
    )
    least = np.reshape(errors, table.values.shape)[:, :, -1, -1].min()
    print(f"the SVM's lowest test error is {least:.4f}")
    return lambda **values: table(np.log([values[name] for name in (*SVM, *SVM_AXES)])).item() - least + 1e-4


def run(space, axes, function, make_method, seed):
    top = {name: axis.high for name, axis in axes.items()}

    def cost(levels):
        return math.prod(levels[name] / top[name] for name in top)

    study = tuner.Study(space, minimize="y", fidelity=axes, method=make_method(axes, cost), seed=seed, budget=BUDGET)
    done = simulate(study, lambda job: (function(**job.params, **job.fidelity), cost(job.fidelity)), BUDGET)
    full = [(now, y) for now, job, y in done if job.fidelity == top]
    return best_so_far(full, 1.0, full=len(full), cheap=len(done) - len(full))


def three_levels(axes, cost):
    levels = [{name: axis.level_at(k * axis.depth(axis.low)) for name, axis in axes.items()} for k in (1, 0.5, 0)]
    return MFGPUCB(levels=levels, cost=cost)


def panels():
    contenders = {
        "ucb": lambda axes, cost: "ucb",
        "ei": lambda axes, cost: "ei",
        "mf-gp-ucb": three_levels,
        "boca": lambda axes, cost: BOCA(cost=cost),
        "boca, c=0.1": lambda axes, cost: BOCA(cost=cost, c=0.1),
    }
    problems = {"supernova": (COSMOS, COSMOS_AXES, supernova()), "SVM on 20 Newsgroups": (SVM, SVM_AXES, newsgroups())}
    return [
        Panel(title, "cost, in full evaluations", "regret", BUDGET, partial(run, *problem), contenders)
        for title, problem in problems.items()
    ]


if __name__ == "__main__":
    main("multi_fidelity", panels, seeds=8)
