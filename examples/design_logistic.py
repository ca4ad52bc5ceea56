"""Active learning: find the three parameters of a logistic curve from few noisy measurements.

Run `python examples/design_logistic.py`; it writes design_logistic.png.
"""

import numpy as np
from scipy import stats

import tuner
from tuner import design

TRUE = {"a": 2.1, "b": 7.0, "c": 6.0}
NOISE = 0.1
EXPERIMENTS = 40


def curve(x, a, b, c):
    return a / (1 + np.exp(b * (x - c)))


SPACE = {"x": tuner.Float(0, 10)}
PRIOR = {"a": stats.norm(2, 0.2), "b": stats.norm(6, 2), "c": stats.norm(5, 2)}
MODELS = {"y": design.Law(curve, PRIOR, noise=NOISE)}
GOAL = design.Estimate("y", relative=True)


def truth(x):
    return {"y": curve(x, **TRUE)}


def measure(params, rng):
    return {"y": truth(**params)["y"] + NOISE * rng.standard_normal()}


def penalty(study):
    """The summed squared relative errors of the posterior means."""
    samples = study.findings.parameters("y")
    return float(sum((samples[name].mean() / value - 1) ** 2 for name, value in TRUE.items()))


def plot(study, path):
    import matplotlib.pyplot as plt

    x, trials = np.linspace(0, 10, 400), study.result().trials
    found = study.findings.predict("y", {"x": x})
    figure, axes = plt.subplots(figsize=(6, 3), layout="constrained")
    axes.fill_between(x, found.low, found.high, alpha=0.3, label="95% interval")
    axes.plot(x, truth(x)["y"], "k--", linewidth=1, label="truth")
    axes.plot([t.params["x"] for t in trials], [t.metrics["y"] for t in trials], "C3.", label="experiments")
    axes.set(xlabel="x", ylabel="y")
    axes.legend()
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    study, rng = design.Study(SPACE, GOAL, MODELS, seed=0), np.random.default_rng(0)
    for _ in range(EXPERIMENTS):
        job = study.ask()
        study.tell(job, measure(job.params, rng))
    for name, samples in study.findings.parameters("y").items():
        print(f"{name} = {samples.mean():.3f} +- {samples.std():.3f} (true {TRUE[name]})")
    print(study.findings.mixing("y"))
    plot(study, "design_logistic.png")
