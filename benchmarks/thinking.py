"""CPU time to choose a trial and record it, beside Optuna's GPSampler on the same history, on one thread.

Each tuner gets the same random results, makes one untimed suggestion, and runs on. Ours runs for a quarter as many
trials again, so that its mean includes a refit; GPSampler refits every time.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings

import numpy as np
import optuna
import torch

import tuner
from integrations.optuna import TunerSampler

SIZES = [(6, 50), (5, 200), (10, 200), (50, 50), (50, 200), (10, 1_000), (50, 1_000)]  # inputs, results
EPOCHS = 27


def loss(**params) -> float:
    x = np.array([params[f"x{i}"] for i in range(len(params))]) - np.linspace(0.2, 0.8, len(params))
    return float(x @ x + 0.1 * (1 - np.cos(14 * x)).sum())


def space(inputs: int) -> dict:
    return {f"x{i}": tuner.Float(0, 1) for i in range(inputs)}


def random_settings(inputs: int, results: int, seed: int = 0) -> list[dict]:
    return [dict(zip(space(inputs), row)) for row in np.random.default_rng(seed).random((results, inputs)).tolist()]


def mean_ms(step, count: int) -> float:
    step()
    began = time.process_time()
    for _ in range(count):
        step()
    return 1e3 * (time.process_time() - began) / count


def further(results: int) -> int:
    return min(max(results // 4, 20), 130)


def filled(inputs: int, results: int, seed: int = 0, **options) -> tuner.Study:
    study = tuner.Study(space(inputs), minimize="loss", seed=seed, **options)
    for params in random_settings(inputs, results, seed):
        study.add(params, loss(**params))
    return study


def through_study(study: tuner.Study, count: int) -> float:
    return mean_ms(lambda: study.tell(job := study.ask(), loss(**job.params)), count)


def through_decorator(inputs: int, results: int) -> float:
    """The driver's CPU time, with its store and its messages to a worker."""
    marks, count = [], further(results)
    with tempfile.TemporaryDirectory() as store:
        filled(inputs, results, store=store).close()
        tuned = tuner.tune(space(inputs), minimize="loss")(loss)
        note = [lambda _: marks.append(time.process_time())]
        tuned.run(trials=results + count + 1, workers=1, store=store, progress=False, callbacks=note)
    return 1e3 * (marks[-1] - marks[0]) / count


def through_optuna(sampler, inputs: int, results: int, count: int, seed: int = 0) -> tuple[float, float]:
    """Milliseconds a trial, and the best loss at the end."""
    study, ranges = optuna.create_study(sampler=sampler), optuna.distributions.FloatDistribution(0, 1)
    for params in random_settings(inputs, results, seed):
        known = {"params": params, "distributions": dict.fromkeys(params, ranges), "value": loss(**params)}
        study.add_trial(optuna.trial.create_trial(**known))

    def objective(trial):
        return loss(**{name: trial.suggest_float(name, 0, 1) for name in space(inputs)})

    return mean_ms(lambda: study.optimize(objective, n_trials=1), count), study.best_value


def with_fidelities(inputs: int, results: int) -> tuple[float, float]:
    """Two axes and a limit, on a history of the tuner's own making: ms for ask and tell, and for a report."""
    axes = {"rows": tuner.Fidelity(1, 9), "epochs": tuner.Fidelity(1, EPOCHS, resumable=True)}
    limit = {"size": tuner.AtMost(0.7)}
    study = tuner.Study(space(inputs), minimize="loss", fidelity=axes, constraints=limit, seed=0)
    timed = further(results)
    for params in random_settings(inputs, max(results - 40, 0)):
        metrics = {"loss": loss(**params) + 0.6, "size": params["x0"]}
        study.add(params, metrics, fidelity={"rows": 1, "epochs": 1}, cost=1.0)
    asking, reporting = [], []
    while len(study.history.finished) < results + timed:
        began, reports = time.process_time(), []
        job = study.ask()
        final = loss(**job.params) + 0.3 / job.fidelity["rows"]
        for step in range(job.start + 1, job.fidelity["epochs"] + 1):
            before = time.process_time()
            going = study.report(job, step, {"loss": final + 0.3 / step, "size": job.params["x0"]})
            reports.append(time.process_time() - before)
            if not going:
                break
        study.tell(job, cost=(step - job.start) * job.fidelity["rows"])
        asking.append(time.process_time() - began - sum(reports))
        reporting.append(reports)
    return 1e3 * np.mean(asking[-timed:]), 1e3 * np.mean(np.concatenate(reporting[-timed:]))


def suggestions() -> None:
    through_optuna(optuna.samplers.GPSampler(seed=0), 3, 12, 1)  # imports
    print(
        "inputs results | GPSampler ms | ms (ratio): Study, decorator, TunerSampler, fidelities and limit | report ms"
    )
    for inputs, results in SIZES:
        theirs, _ = through_optuna(optuna.samplers.GPSampler(seed=0), inputs, results, 3 if results > 200 else 8)
        asking, reporting = with_fidelities(inputs, results)
        ours = [
            through_study(filled(inputs, results), further(results)),
            through_decorator(inputs, results),
            through_optuna(TunerSampler(seed=0), inputs, results, further(results))[0],
            asking,
        ]
        cells = "  ".join(f"{ms:5.1f} ({theirs / ms:4.1f}x)" for ms in ours)
        print(f"{inputs:6} {results:7} | {theirs:12.0f} | {cells} | {reporting:.2f}", flush=True)


def long_history() -> None:
    for results in (1_000, 10_000):
        study = filled(10, results)
        milliseconds = through_study(study, 130)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{results} results: {milliseconds:.1f} ms, best {study.best.metrics['loss']:.4f}, peak {peak:.0f} MB")
    milliseconds, best = through_optuna(optuna.samplers.TPESampler(seed=0), 10, 10_000, 130)
    print(f"TPE on the same 10000 results and as many further trials: {milliseconds:.1f} ms, best {best:.4f}")


def imports() -> None:
    def seconds(code: str) -> float:
        before = os.times().children_user + os.times().children_system
        subprocess.run([sys.executable, "-c", code], check=True)
        return os.times().children_user + os.times().children_system - before

    codes = ["import numpy, scipy.linalg, scipy.optimize, scipy.special", "import tuner", "import tuner; tuner.Study"]
    medians = np.median([[seconds(code) for code in codes] for _ in range(7)], axis=0)
    for code, median in zip(codes, medians):
        print(f"{median:.3f} s ({median / medians[0]:.2f}x)  {code}")


def main() -> None:
    parts = {part.__name__: part for part in (long_history, suggestions, imports)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for name, part in parts.items():
        if only in (None, name):
            part()


if __name__ == "__main__":
    main()
