"""Error against latency: the cost to reach each Optuna sampler's hypervolume, and the CPU time spent choosing.

Error is scaled from the best of a large random sample (0) to its median (1), and log latency from its least to
its largest. Regret is the share that a run lacks of that sample's hypervolume below (1, 1); of 1.2 times it on the
continuous spaces, where the sample can be beaten. The speed-up is the
arena's. Every trial costs the same.
"""

import argparse
import time
import warnings

import numpy as np
import optuna

import tuner
from benchmarks.arena import report
from benchmarks.arena.catalog import load
from benchmarks.arena.contenders.ours import tuner_space

TASKS = ["nasbench201:cifar10:gold_6226", "nasbench201:cifar100:pixel2", "rbv2_xgboost:40982", "rbv2_xgboost:23"]
TRIALS = 100  # one for each point of the arena's curves
METRICS = ["loss", "size"]


def hypervolume(points: np.ndarray) -> float:
    x, y = np.minimum(points[np.argsort(points[:, 0])], 1).T
    return float(np.diff(x, append=1) @ (1 - np.minimum.accumulate(y)))


def ours(problem, seed: int) -> list[dict]:
    study, seen = tuner.Study(tuner_space(problem.dims), minimize=METRICS, seed=seed), []
    for _ in range(TRIALS):
        job = study.ask()
        seen.append(problem.truth(job.params))
        study.tell(job, seen[-1])
    return seen


def theirs(sampler: str, problem, seed: int) -> list[dict]:
    seen = []

    def objective(trial):
        params = {}
        for d in problem.dims:
            if d.active(params) and d.choices:
                params[d.name] = trial.suggest_categorical(d.name, d.choices)
            elif d.active(params):
                number = trial.suggest_int if d.kind == "int" else trial.suggest_float
                params[d.name] = number(d.name, d.low, d.high, log=d.log)
        seen.append(problem.truth(params))
        return [seen[-1][name] for name in METRICS]

    chosen = getattr(optuna.samplers, f"{sampler}Sampler")(seed=seed)
    optuna.create_study(directions=["minimize"] * 2, sampler=chosen).optimize(objective, n_trials=TRIALS)
    return seen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--gp-seeds", type=int, default=3, help="GPSampler is slow")
    args = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    runs: dict[str, dict[str, list]] = {}
    for name in TASKS:
        problem = load(name)
        sample = problem.truths(
            [problem.decode(u) for u in np.random.default_rng(0).random((20_000, len(problem.dims)))]
        )
        sample = np.column_stack([sample["loss"], np.log(sample["size"] + 1e-6)])
        low, high = sample.min(0), np.array([np.median(sample[:, 0]), sample[:, 1].max()])
        ideal = hypervolume((sample - low) / (high - low)) * (1.0 if name.startswith("nas") else 1.2)
        for contender in ("tuner", "NSGAII", "TPE", "GP"):
            for seed in range(args.gp_seeds if contender == "GP" else args.seeds):
                began = time.process_time()
                seen = ours(problem, seed) if contender == "tuner" else theirs(contender, problem, seed)
                cpu = time.process_time() - began
                points = (np.array([(out["loss"], np.log(out["size"] + 1e-6)) for out in seen]) - low) / (high - low)
                curve = [max(1 - hypervolume(points[: n + 1]) / ideal, 0.0) for n in range(TRIALS)]
                runs.setdefault(contender, {}).setdefault(name, []).append({"curve": curve, "cpu": cpu})
    cpu = {name: np.mean([run["cpu"] for task in tasks.values() for run in task]) for name, tasks in runs.items()}
    for peer in list(runs)[1:]:
        print(report.line(peer, report.compare(runs["tuner"], runs[peer]), TASKS))
    print("CPU seconds a run:", ", ".join(f"{name} {seconds:.2f}" for name, seconds in cpu.items()))


if __name__ == "__main__":
    main()
