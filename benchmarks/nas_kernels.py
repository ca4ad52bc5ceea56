"""What OTMANN adds in the space of `nas.search`: how well each kernel foresees the loss of networks it has not seen.

Run `ARENA_DATA=folder python -m benchmarks.nas_kernels STORE`. The store is filled with random networks first.
"""

import argparse
import itertools

import numpy as np
from scipy.stats import spearmanr, zscore

import nas
from benchmarks.nas_search import SOURCES
from nas.distance.costs import CNN_COSTS, LabelCosts
from nas.searching.plan import Plan
from nas.searching.request import Request
from nas.sizing.limits import Limits
from nas.sizing.time_model import TimeModel
from nas.spaces.domain import Architectures
from nas.spaces.kernels import OtmannKernel
from tuner.runner.workers.devices import available_cores
from tuner.surrogates import Data, GPSurrogate

FLOPS, EPOCHS, RECIPE = 3e6, 6, {"learning_rate": 0.1, "dropout": 0.0}
SIZES, SPLITS = (15, 40), 20
# To learn from: times the label costs, the power of the masses, and the weight of structure.
VARIANTS = list(itertools.product((0.0, 1.0, 4.0), (0.0, 0.5, 1.0), (0.1, 0.5)))


def trials(store, count):
    data = nas.load_data(SOURCES["cifar"], limit=5000)
    options = {"epochs": EPOCHS, "final_epochs": 1, "max_flops": FLOPS, "recipe": RECIPE, "seed": 0, "progress": False}
    result = nas.search(data, trials=count, method="random", workers=available_cores(), store=store, **options)
    stored = result.notes["nas"]["plan"]
    plan = Plan(**stored | {name: TimeModel(**stored[name]) for name in ("latency", "training")})
    space = plan.domain(Request.of(data, Limits(flops=FLOPS), recipe=RECIPE), "cpu", False, set()).space
    done = [trial for trial in result.trials if trial.state == "complete"]
    return space, [trial.architecture for trial in done], np.log([trial.metrics["log_loss"] for trial in done])


def varied(space, factor, power, nu):
    space = type(space)(space.starts(), space.bounds, cuts=False)
    mismatch = {pair: factor * cost for pair, cost in CNN_COSTS.mismatch.items()}
    space.costs = LabelCosts(mismatch, CNN_COSTS.groups, lambda graph: np.power(graph.masses, power))
    return Architectures(space, nu=(nu,))


def correlations(domain, kernel, networks, y, size, repeats=SPLITS):
    """Spearman's, on the networks that were not among `size` random ones."""

    class Surrogate(GPSurrogate):
        def make_kernel(self, data):
            return kernel

    rows, found = np.array([domain.encode({"architecture": network}) for network in networks]), []
    for seed in range(repeats):
        seen, unseen = np.split(np.random.default_rng(seed).permutation(len(y)), [size])
        posterior = Surrogate().fit(Data(domain, rows[seen], np.zeros((size, 0)), zscore(y[seen])))
        found.append(spearmanr(posterior.mean(rows[unseen]), y[unseen]).statistic)
    return np.array(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("--trials", type=int, default=200)
    args = parser.parse_args()
    space, networks, y = trials(args.store, args.trials)
    half, domain = len(y) // 2, Architectures(space)

    def on_first_half(variant):
        own = varied(space, *variant)
        return correlations(own, own.kernel(), networks[:half], y[:half], SIZES[-1], repeats=5).mean()

    learnt = varied(space, *(best := max(VARIANTS, key=on_first_half)))
    print(f"{len(y)} networks. Learnt on the first half: label costs x {best[0]}, masses ** {best[1]}, nu {best[2]}")
    kernels = {
        "without OTMANN": (domain, domain.limit_kernel()),
        "default": (domain, domain.kernel()),
        "learnt costs": (learnt, learnt.kernel()),
        "NASBOT's": (domain, OtmannKernel(domain.catalogue)),
    }
    for size in SIZES:
        scores = {name: correlations(*each, networks[half:], y[half:], size) for name, each in kernels.items()}
        for name, own in scores.items():
            gaps = own - scores["without OTMANN"]
            print(f"{size} seen, {name:15} {own.mean():.3f}  {gaps.mean():+.3f} ± {gaps.std(ddof=1) / SPLITS**0.5:.3f}")


if __name__ == "__main__":
    main()
