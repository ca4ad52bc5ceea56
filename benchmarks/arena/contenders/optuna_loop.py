"""Optuna's samplers and pruners, and this project's plugin, behind one ask-and-tell loop."""

from __future__ import annotations

import math
import warnings

from ..referee import Request, Task
from .common import rungs, steps


def _ranked(out: dict) -> float:
    """Optuna's samplers skip a NaN as a failure, but learn to avoid an infinity."""
    return out["loss"] if math.isfinite(out["loss"]) else math.inf


def optuna_study(
    task: Task,
    seed: int,
    sampler: str,
    prune: bool = False,
    screen: bool = False,
    median: bool = False,
    related=(),
    enqueue=(),
):
    """`screen` measures size first and skips the training of settings that break the limit.

    `prune` takes Hyperband, and `median` Optuna's default pruner.
    """
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    levels = rungs(task) if task.fidelity else []
    last = steps(task)[-1] if levels else None
    pruner = optuna.pruners.HyperbandPruner(2 if task.problem.resumable else 1, last) if prune and levels else None
    pruner = optuna.pruners.MedianPruner() if median else pruner
    if sampler == "Tuner":
        from integrations.optuna import TunerPruner, TunerSampler

        chosen = TunerSampler(seed=seed, related=related)
        pruner = pruner and TunerPruner(chosen, max_step=last)
    else:
        chosen = getattr(optuna.samplers, f"{sampler}Sampler")(seed=seed)
    study = optuna.create_study(sampler=chosen, pruner=pruner, study_name=f"arena-{seed}")
    losses = []
    for params in enqueue:
        study.enqueue_trial(params)

    def suggest(trial):
        params = {}
        for d in task.problem.dims:
            if d.active(params):
                number = trial.suggest_int if d.kind == "int" else trial.suggest_float
                params[d.name] = (
                    trial.suggest_categorical(d.name, d.choices)
                    if d.choices
                    else number(d.name, d.low, d.high, log=d.log)
                )
        return params

    def one_trial(trial):
        params = suggest(trial)
        if task.limit is not None:
            excess = (yield Request(params, measure=True))["size"] / task.limit - 1
            trial.set_constraint("size", excess)
            if screen and excess > 0:
                # GPSampler ignores pruned trials and would propose this one again, so it gets the worst loss so far.
                return max(losses, default=None) if sampler == "GP" else None
        for step, level in zip(steps(task)[:-1], levels) if pruner else ():
            trial.report(loss := _ranked((yield Request(params, level))), step)
            if loss == math.inf:
                return loss
            if trial.should_prune():
                return None
        losses.append(_ranked((yield Request(params))))
        return losses[-1]

    def worker():
        while True:
            trial = study.ask()
            loss = yield from one_trial(trial)
            study.tell(trial, loss, state=optuna.trial.TrialState.PRUNED if loss is None else None)

    return worker
