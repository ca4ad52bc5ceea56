"""Three goals at once: maximise an electrolyte's conductivity while learning its viscosity and solubility.

The electrolyte is simulated. Viscosity and solubility follow known laws in salt and temperature, times an unknown
function of the solvent mix. Run `python examples/design_electrolyte.py`; it writes design_electrolyte.png.
"""

import numpy as np
from scipy import stats

import tuner
from tuner import design

EXPERIMENTS = 40
SPACE = {"solvent": tuner.Float(0, 1), "salt": tuner.Float(0.1, 3), "kelvin": tuner.Float(263, 333)}
NOISE = {"viscosity": 0.3, "solubility": 0.01, "conductivity": 0.1}


def viscosity_law(salt, kelvin, a, b):
    return np.exp(-a * kelvin + b * salt)


def solubility_law(salt, kelvin, d):
    return kelvin / (1 + np.exp(d * salt))  # a constant factor belongs to the unknown function


OF_SOLVENT = design.GaussianProcess(inputs=["solvent"])
MODELS = {
    "viscosity": design.Law(
        viscosity_law,
        {"a": stats.uniform(0, 0.05), "b": stats.uniform(0, 2)},
        times=OF_SOLVENT,
        noise=NOISE["viscosity"],
    ),
    "solubility": design.Law(solubility_law, {"d": stats.uniform(0, 2)}, times=OF_SOLVENT, noise=NOISE["solubility"]),
}
GOAL = design.Learn("viscosity") + design.Learn("solubility") + design.Maximize("conductivity")


def truth(solvent, salt, kelvin):
    viscosity = 600 * viscosity_law(salt, kelvin, a=0.02, b=0.7) * (1 + 1.5 * solvent**2 + 0.2 * np.sin(7 * solvent))
    solubility = 0.005 * solubility_law(salt, kelvin, d=0.5) * (0.3 + np.sin(2.4 * solvent) ** 2)
    # Walden's rule: conductivity goes with the free ions, and against viscosity.
    return {"viscosity": viscosity, "solubility": solubility, "conductivity": 40 * salt * solubility / viscosity}


def measure(params, rng):
    return {name: value + NOISE[name] * rng.standard_normal() for name, value in truth(**params).items()}


def grid(count):
    axes = np.meshgrid(*(np.linspace(d.low, d.high, count) for d in SPACE.values()), indexing="ij", sparse=True)
    return dict(zip(SPACE, axes))


def penalty(study):
    """Two mean squared errors and a regret, each over its quantity's variance or deviation."""
    true, findings = truth(**grid(10)), study.findings
    errors = [np.mean((findings.predict(n, grid(10)).value - true[n]) ** 2) / true[n].var() for n in MODELS]
    best = max(truth(**trial.params)["conductivity"] for trial in study.result().trials)
    peak = truth(**grid(200) | {"kelvin": SPACE["kelvin"].high})["conductivity"].max()
    return float(sum(errors) + max(peak - best, 0) / true["conductivity"].std())


def plot(study, path):
    import matplotlib.pyplot as plt

    figure, panels = plt.subplots(1, 3, figsize=(9, 2.8), layout="constrained")
    line = {"solvent": np.linspace(0, 1, 100), "salt": 2.0, "kelvin": 298.0}
    for axes, name in zip(panels, MODELS):
        found = study.findings.predict(name, line)
        axes.fill_between(line["solvent"], found.low, found.high, alpha=0.3, label="95% interval")
        axes.plot(line["solvent"], truth(**line)[name], "k--", linewidth=1, label="truth")
        axes.set(xlabel="solvent", title=f"{name} at 2 mol/l, 298 K")
    panels[0].legend()
    tried = [truth(**trial.params)["conductivity"] for trial in study.result().trials]
    panels[2].plot(range(1, len(tried) + 1), tried, "C3.")
    panels[2].axhline(truth(**grid(60))["conductivity"].max(), color="k", linestyle="--", linewidth=1)
    panels[2].set(xlabel="experiment", title="conductivity")
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    study, rng = design.Study(SPACE, GOAL, MODELS, seed=0), np.random.default_rng(0)
    for _ in range(EXPERIMENTS // 4):
        for job in study.ask(4):  # a rack of four cells at a time
            study.tell(job, measure(job.params, rng))
    print("Best:", study.best.params, study.best.metrics)
    print("Activation a:", study.findings.parameters("viscosity")["a"].mean(), "(true 0.02)")
    plot(study, "design_electrolyte.png")
