"""CPU time per trial through `study.optimize`, beside Optuna's GPSampler and TPESampler.

Each sampler gets a study of the same random trials and then runs on. The mean over those further trials includes
TunerSampler's refits, which come whenever the history has grown by a share of its length.
"""

import argparse
import time
import warnings

import numpy as np
import optuna

from integrations.optuna import TunerSampler

CENTRE = np.linspace(0.2, 0.8, 6)
GP_TRIALS, GP_LIMIT = 4, 1_000  # GPSampler refits on every trial, so a few give its mean; its time is cubic


def objective(trial: optuna.Trial) -> float:
    x = np.array([trial.suggest_float(f"x{i}", 0, 1) for i in range(6)]) - CENTRE
    layers = trial.suggest_int("layers", 1, 8)
    penalty = {"relu": 0.0, "tanh": 0.2, "gelu": 0.05}[trial.suggest_categorical("unit", ["relu", "tanh", "gelu"])]
    return float(x @ x + 0.1 * np.sin(9 * x).sum() + 0.01 * (layers - 3) ** 2 + penalty)


def milliseconds(sampler: optuna.samplers.BaseSampler, history: list, trials: int) -> tuple[float, float]:
    """The first trial, which reads the history, and the mean of those after it."""
    study = optuna.create_study(sampler=sampler)
    study.add_trials(history)
    marks = [time.process_time()]
    study.optimize(objective, n_trials=trials + 1, callbacks=[lambda *_: marks.append(time.process_time())])
    return 1e3 * (marks[1] - marks[0]), 1e3 * (marks[-1] - marks[1]) / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[50, 100, 300, 1_000, 5_000])
    sizes = parser.parse_args().sizes
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    source = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    source.optimize(objective, n_trials=max(sizes))
    history = source.get_trials(deepcopy=False)
    for warm in (TunerSampler(seed=0), optuna.samplers.GPSampler(seed=0)):
        milliseconds(warm, history[:12], 1)

    print("trials  ours ms  (first)  GPSampler ms  ratio  TPESampler ms")
    for size in sizes:
        first, ours = milliseconds(TunerSampler(seed=0), history[:size], min(max(size // 5, 20), 100))
        _, tpe = milliseconds(optuna.samplers.TPESampler(seed=0), history[:size], 10)
        gp = (
            np.nan if size > GP_LIMIT else milliseconds(optuna.samplers.GPSampler(seed=0), history[:size], GP_TRIALS)[1]
        )
        print(f"{size:6} {ours:8.1f} {first:8.0f} {gp:13.0f} {gp / ours:6.1f} {tpe:14.1f}", flush=True)


if __name__ == "__main__":
    main()
