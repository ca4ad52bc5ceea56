"""Posterior estimation: three cosmological parameters from 192 Type Ia supernovae, with few likelihood calls.

Run `python examples/design_supernova.py davis2007.csv`; it writes design_supernova.png. The file has the columns
z, mu and sigma of Davis et al. 2007 (the table is in dragonfly/dragonfly on GitHub, under the MIT licence).
"""

import argparse
from functools import cached_property

import numpy as np

import tuner
from tuner import design
from tuner.sheets import read_table

LIGHT = 299_792.458  # km/s
EXPERIMENTS = 200
SPACE = {"hubble": tuner.Float(60, 80), "matter": tuner.Float(0, 1), "dark_energy": tuner.Float(0, 1)}
GOAL = design.Density("log_likelihood")
MODELS = {"log_likelihood": design.GaussianProcess(noise=0)}
AXES = {name: d.low + (d.high - d.low) * (np.arange(32) + 0.5) / 32 for name, d in SPACE.items()}
GRID = dict(zip(AXES, np.meshgrid(*AXES.values(), indexing="ij", sparse=True)))
NODES, WEIGHTS = np.polynomial.legendre.leggauss(6)


class Supernovae:
    def __init__(self, path):
        table = read_table(path, ["z", "mu", "sigma"])
        self.z, self.mu, self.sigma = map(table.numbers, ["z", "mu", "sigma"])

    def truth(self, hubble, matter, dark_energy):
        matter, dark_energy = np.asarray(matter)[..., None, None], np.asarray(dark_energy)[..., None, None]
        stretch = 1 + self.z[:, None] * (NODES + 1) / 2
        rate = np.sqrt(np.maximum(1 - matter - dark_energy, 0) * stretch**4 + matter * stretch**3 + dark_energy)
        distance = LIGHT * (1 + self.z) * self.z / 2 * ((1 / rate) @ WEIGHTS) / np.asarray(hubble)[..., None]
        gaps = (self.mu - 5 * np.log10(distance) - 25) / self.sigma
        return {"log_likelihood": (-0.5 * gaps**2 - np.log(self.sigma * np.sqrt(2 * np.pi))).sum(-1)}

    def measure(self, params, rng=None):
        return self.truth(**params)

    @cached_property
    def density(self):
        """By brute force: 32,768 calls."""
        log_likelihood = self.truth(**GRID)["log_likelihood"]
        density = np.exp(log_likelihood - log_likelihood.max())
        return density / density.sum()

    def penalty(self, study):
        """The L2 distance between the estimated density and the true one, over the true one's norm."""
        estimate = study.findings.density("log_likelihood", GRID)
        return float(np.linalg.norm(estimate - self.density) / np.linalg.norm(self.density))

    def plot(self, study, path):
        import matplotlib.pyplot as plt

        estimate, trials = study.findings.density("log_likelihood", GRID), study.result().trials
        figure, panels = plt.subplots(1, 2, figsize=(7, 3.2), layout="constrained")
        for axes, other in zip(panels, (0, 1)):
            x, y = (name for k, name in enumerate(SPACE) if k != other)
            levels = self.density.sum(other).max() * np.array([0.05, 0.5])
            axes.plot([t.params[x] for t in trials], [t.params[y] for t in trials], "C3.", markersize=3)
            axes.contour(AXES[x], AXES[y], estimate.sum(other).T, levels, colors="C0")
            axes.contour(AXES[x], AXES[y], self.density.sum(other).T, levels, colors="k", linestyles="--", linewidths=1)
            axes.set(xlabel=x, ylabel=y)
        figure.suptitle("Estimated posterior (blue), true one (dashed) and experiments (red)", fontsize=10)
        figure.savefig(path, dpi=80)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a CSV file with the columns z, mu and sigma")
    sky, study = Supernovae(parser.parse_args().data), design.Study(SPACE, GOAL, MODELS, seed=0)
    for _ in range(EXPERIMENTS):
        job = study.ask()
        study.tell(job, sky.measure(job.params))
    density = study.findings.density("log_likelihood", GRID)
    for name, values in GRID.items():
        print(f"{name} = {(density * values).sum():.3f} (by brute force {(sky.density * values).sum():.3f})")
    sky.plot(study, "design_supernova.png")
