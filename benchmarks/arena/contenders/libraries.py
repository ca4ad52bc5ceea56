"""SMAC, Syne Tune, HEBO and Ax with their default settings. None is a dependency of the project."""

from __future__ import annotations

import logging
import tempfile
import warnings
from pathlib import Path

import numpy as np

from ..referee import Request, Task
from .common import active, rungs, steps


def smac(task: Task, seed: int):
    import ConfigSpace as cs
    from smac import HyperparameterOptimizationFacade, MultiFidelityFacade, Scenario
    from smac.runhistory import TrialValue

    warnings.simplefilter("ignore")
    space = cs.ConfigurationSpace(seed=seed)
    for d in task.problem.dims:
        number = cs.Integer if d.kind == "int" else cs.Float
        space.add(cs.Categorical(d.name, d.choices) if d.choices else number(d.name, (d.low, d.high), log=d.log))
        if d.when:
            space.add(cs.InCondition(space[d.name], space[d.when[0]], list(d.when[1])))
    axis = task.fidelity
    budgets = {"min_budget": axis.low * 0.95, "max_budget": axis.high} if axis else {}
    scenario = Scenario(
        space,
        deterministic=True,
        n_trials=1000 if axis else int(task.budget),
        seed=seed,
        output_directory=Path(tempfile.mkdtemp()),
        **budgets,
    )
    facade = MultiFidelityFacade if axis else HyperparameterOptimizationFacade
    search = facade(scenario, lambda config, seed=0, budget=0: 0.0, overwrite=True, logging_level=False)

    def worker():
        while True:
            trial = search.ask()
            level = axis and (round(trial.budget) if task.problem.resumable else trial.budget)
            out = yield Request(active(task, trial.config), level)
            search.tell(trial, TrialValue(cost=out["loss"], time=out["cost"]), save=False)

    return worker


def syne_tune_cqr(task: Task, seed: int):
    """ASHA with conformal quantile regression, Syne Tune's recommended scheduler."""
    from syne_tune import config_space as cs
    from syne_tune.optimizer.baselines import ASHACQR
    from syne_tune.optimizer.schedulers.ask_tell_scheduler import AskTellScheduler

    warnings.simplefilter("ignore")
    kinds = {
        ("int", False): cs.randint,
        ("int", True): cs.lograndint,
        ("float", False): cs.uniform,
        ("float", True): cs.loguniform,
    }
    space = {
        d.name: cs.choice(list(d.choices)) if d.choices else kinds[d.kind, d.log](d.low, d.high)
        for d in task.problem.dims
    }
    scheduler = ASHACQR(space, metric="loss", time_attr="step", max_t=steps(task)[-1], random_seed=seed)
    asker = AskTellScheduler(scheduler)

    def worker():
        while True:
            trial = asker.ask()
            scheduler.on_trial_add(trial)
            for step, level in zip(steps(task), rungs(task)):
                out = yield Request(active(task, trial.config), level)
                if scheduler.on_trial_result(trial, {"loss": out["loss"], "step": step}) != "CONTINUE":
                    break
            scheduler.on_trial_remove(trial)

    return worker


def hebo(task: Task, seed: int):
    import torch
    from hebo.design_space.design_space import DesignSpace
    from hebo.optimizers.hebo import HEBO

    warnings.simplefilter("ignore")
    np.random.seed(seed)
    torch.manual_seed(seed)
    kinds = {("int", False): "int", ("int", True): "pow_int", ("float", False): "num", ("float", True): "pow"}
    space = [
        {"name": d.name, "type": "cat", "categories": list(d.choices)}
        if d.choices
        else {"name": d.name, "type": kinds[d.kind, d.log], "lb": d.low, "ub": d.high}
        for d in task.problem.dims
    ]
    search = HEBO(DesignSpace().parse(space), scramble_seed=seed)

    def worker():
        while True:
            row = search.suggest(n_suggestions=1)
            values = row.to_dict("records")[0]
            values |= {d.name: min(max(values[d.name], d.low), d.high) for d in task.problem.dims if not d.choices}
            search.observe(row, np.array([[(yield Request(active(task, values)))["loss"]]]))

    return worker


def ax(task: Task, seed: int):
    import torch
    from ax.api.client import Client
    from ax.api.configs import ChoiceParameterConfig, RangeParameterConfig

    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.manual_seed(seed)
    client = Client(random_seed=seed)
    client.configure_experiment(
        [
            ChoiceParameterConfig(d.name, list(d.choices), "str", is_ordered=False)
            if d.choices
            else RangeParameterConfig(d.name, (d.low, d.high), d.kind, scaling="log" if d.log else "linear")
            for d in task.problem.dims
        ]
    )
    client.configure_optimization(objective="-loss")

    def worker():
        while True:
            [(index, values)] = client.get_next_trials(max_trials=1).items()
            client.complete_trial(index, {"loss": (yield Request(active(task, values)))["loss"]})

    return worker
