"""This project's Study, through its public names only."""

from __future__ import annotations

from ..problems import Dim, Params
from ..referee import Request, Task


def tuner_space(dims: list[Dim], guess: Params | None = None) -> dict:
    import tuner

    def dimension(d):
        extras = {"when": {d.when[0]: list(d.when[1])} if d.when else None}
        extras |= {"default": guess[d.name]} if guess and d.name in guess else {}
        if d.kind == "choice":
            return tuner.Choice(list(d.choices), **extras)
        return (tuner.Int if d.kind == "int" else tuner.Float)(d.low, d.high, log=d.log, **extras)

    return {d.name: dimension(d) for d in dims}


def tuner_study(task: Task, seed: int, **extras):
    return workers_of(new_study(task, seed, minimize="loss", **extras), task)


def new_study(task: Task, seed: int, fidelities: bool = True, guess: Params | None = None, **extras):
    import tuner

    axis, share = (task.fidelity, task.problem.share) if fidelities else (None, None)
    if axis:
        extras["fidelity"] = {axis.name: tuner.Fidelity(axis.low, axis.high, resumable=task.problem.resumable)}
    if share:
        extras["fidelity"][share.name] = tuner.Fidelity(share.low, share.high)
    if task.limit is not None:
        extras["constraints"] = {"size": tuner.AtMost(task.limit)}
        extras["tasks"] = {"train": ["loss"], "measure": ["size"]}
    space = tuner_space(task.problem.dims, guess)
    return tuner.Study(space, budget=task.budget * task.workers, seed=seed, **extras)


def workers_of(study, task: Task):
    axis, share = (task.fidelity, task.problem.share) if study.problem.axes else (None, None)

    def epoch_by_epoch(job):
        cost, part = 0.0, job.fidelity[share.name] if share else 1.0
        for step in range(job.start + 1, job.fidelity[axis.name] + 1):
            out = yield Request(dict(job.params), step, share=part)
            cost += out.pop("cost")
            if not study.report(job, step, out):
                break
        return {**out, "cost": cost}

    def worker():
        while True:
            job = study.ask()
            if job.task == "measure":
                out = yield Request(dict(job.params), measure=True)
            elif axis and task.problem.resumable:
                out = yield from epoch_by_epoch(job)
            else:
                out = yield Request(dict(job.params), job.fidelity[axis.name] if axis else None)
            cost = out.pop("cost")
            study.tell(job, out, cost=cost)

    return worker
