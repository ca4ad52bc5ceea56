"""Phase identification: map three phases of a simulated alloy from a noisy signal that steps between them.

Run `python examples/design_phase_map.py`; it writes design_phase_map.png.
"""

import numpy as np

import tuner
from tuner import design

EXPERIMENTS = 80
NOISE = 0.05
LEVELS = [0.5, 1.5]  # the signal is near 0, 1 and 2 in the three phases
SPACE = {"share": tuner.Float(0, 1), "celsius": tuner.Float(200, 1000)}
GOAL = design.LevelSet("signal", LEVELS)
MODELS = {}
GRID = {"share": np.linspace(0, 1, 70), "celsius": np.linspace(200, 1000, 70)[:, None]}


def truth(share, celsius):
    ordering = 150 + 400 * np.exp(-(((share - 0.35) / 0.25) ** 2))
    melting = 900 - 250 * np.exp(-(((share - 0.7) / 0.2) ** 2))
    return {"signal": 1 + (np.tanh((celsius - ordering) / 80) + np.tanh((celsius - melting) / 80)) / 2}


def measure(params, rng):
    return {"signal": truth(**params)["signal"] + NOISE * rng.standard_normal()}


def penalty(study):
    """The share of the map that is given the wrong phase."""
    found = np.digitize(study.findings.predict("signal", GRID).value, LEVELS)
    return float(np.mean(found != np.digitize(truth(**GRID)["signal"], LEVELS)))


def plot(study, path):
    import matplotlib.pyplot as plt

    x, y, trials = GRID["share"], GRID["celsius"].ravel(), study.result().trials
    figure, axes = plt.subplots(figsize=(5, 3.6), layout="constrained")
    axes.contourf(x, y, study.findings.predict("signal", GRID).value, [-9, *LEVELS, 9], cmap="Blues", alpha=0.6)
    axes.contour(x, y, truth(**GRID)["signal"], LEVELS, colors="k", linestyles="--", linewidths=1)
    axes.plot([t.params["share"] for t in trials], [t.params["celsius"] for t in trials], "C3.")
    axes.set(xlabel="share", ylabel="celsius", title="Estimated phases, true boundaries and experiments")
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    study, rng = design.Study(SPACE, GOAL, MODELS, seed=0), np.random.default_rng(0)
    for _ in range(EXPERIMENTS):
        job = study.ask()
        study.tell(job, measure(job.params, rng))
    print(f"{penalty(study):.1%} of the map has the wrong phase")
    plot(study, "design_phase_map.png")
