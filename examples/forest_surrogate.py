"""Search with a random forest in place of the Gaussian process, and with an acquisition of your own."""

import math

import numpy as np
from sklearn.ensemble import RandomForestRegressor

import tuner


def forest(x, y, rng):
    """`x` has a row of features for each result; `y` is standardised, and lower is better."""
    model = RandomForestRegressor(16, max_features=0.7, random_state=int(rng.integers(2**31))).fit(x, y)

    def predict(new):
        by_tree = np.array([tree.predict(new) for tree in model.estimators_])
        return by_tree.mean(0), by_tree.std(0)

    return predict


def optimism(mean, sd, best):
    """Higher is better. It is read as a logarithm: the log chance of meeting the limits is added to it."""
    return best - mean + 2 * sd


def loss(lr, depth, activation):
    """Flat steps and a jump, which suit trees."""
    return abs(round(2 * math.log10(lr)) + 5) + abs(depth - 6) / 2 + (0 if activation == "gelu" else 2)


def search(method, trials=35, seed=0):
    space = {
        "lr": tuner.Float(1e-5, 1, log=True),
        "depth": tuner.Int(1, 16),
        "activation": tuner.Choice(["relu", "tanh", "gelu"]),
    }
    study = tuner.Study(space, minimize="loss", method=method, seed=seed)
    for _ in range(trials):
        job = study.ask()
        study.tell(job, loss(**job.params))
    return study.best


if __name__ == "__main__":
    for name, method in {
        "forest, expected improvement": tuner.methods.EI(surrogate=forest, first_design=8),
        "forest, own acquisition": tuner.methods.Bayesian(surrogate=forest, acquisition=optimism, first_design=8),
        "random": "random",
    }.items():
        best = search(method)
        print(f"{name}: loss {best.metrics['loss']:g} at {best.params}")
