"""PESC against EIC on the toy problem, with its three functions evaluated together and apart."""

from collections import Counter

import tuner
from benchmarks.talks.functions import TOY_LIMITS, TOY_OPTIMUM, cube, toy
from benchmarks.talks.harness import Panel, Trace, main

TASKS = {name: name for name in ("f", "c1", "c2")}
EVALUATIONS = 72  # of single functions: a coupled job counts as three
WORST = 2.0  # the score of a recommendation that isn't really feasible


def toy_study(method, seed, tasks, **settings):
    return tuner.Study(cube(2), minimize="f", constraints=TOY_LIMITS, tasks=tasks, method=method, seed=seed, **settings)


def utility_gap(study, probability=0.975):
    if not len(study.history.observed["f"]):
        return WORST - TOY_OPTIMUM
    truth = toy(study.recommend(probability))
    return abs((truth["f"] if min(truth["c1"], truth["c2"]) >= 0 else WORST) - TOY_OPTIMUM)


def run(contender, seed):
    (method, tasks), counts = contender, Counter()
    study, times, gaps = toy_study(method, seed, tasks), [0], [WORST - TOY_OPTIMUM]
    while counts.total() < EVALUATIONS:
        job = study.ask()
        values = {name: toy(job.params)[name] for name in study.problem.tasks[job.task]}
        study.tell(job, values)
        counts.update(values.keys())
        if counts.total() % 6 == 0:
            times.append(counts.total())
            gaps.append(utility_gap(study))
    return Trace(times, gaps, {**counts, "infeasible at the end": gaps[-1] > 1})


def panels():
    contenders = {"eic": ("eic", None), "pesc, coupled": ("pesc", None), "pesc, decoupled": ("pesc", TASKS)}
    return [Panel("toy problem", "function evaluations", "utility gap", EVALUATIONS, run, contenders)]


if __name__ == "__main__":
    main("constraints", panels, seeds=4)
