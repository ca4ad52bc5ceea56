"""This project's Study, through its public names only."""

from __future__ import annotations

from ..referee import Request, Task


def tuner_study(task: Task, seed: int, fidelities: bool = True):
    import tuner

    def dimension(d):
        when = {d.when[0]: list(d.when[1])} if d.when else None
        if d.kind == "choice":
            return tuner.Choice(list(d.choices), when=when)
        return (tuner.Int if d.kind == "int" else tuner.Float)(d.low, d.high, log=d.log, when=when)

    axis, share = (task.fidelity, task.problem.share) if fidelities else (None, None)
    extras = {}
    if axis:
        extras["fidelity"] = {axis.name: tuner.Fidelity(axis.low, axis.high, resumable=task.problem.resumable)}
    if share:
        extras["fidelity"][share.name] = tuner.Fidelity(share.low, share.high)
    if task.limit is not None:
        extras["constraints"] = {"size": tuner.AtMost(task.limit)}
        extras["tasks"] = {"train": ["loss"], "measure": ["size"]}
    space = {d.name: dimension(d) for d in task.problem.dims}
    study = tuner.Study(space, minimize="loss", budget=task.budget * task.workers, seed=seed, **extras)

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
