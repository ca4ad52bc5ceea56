"""Simple rules that people follow by hand, and that are hard to beat."""

from __future__ import annotations

import math

import numpy as np

from ..referee import Request, Task


def local_search(task: Task, seed: int):
    """Ten random starts, then always an untried one-edit neighbour of the best that still has one."""
    rng, dims, seen = np.random.default_rng(seed), task.problem.dims, {}

    def propose():
        for parent in sorted(seen, key=seen.get) if len(seen) >= 10 else ():
            edits = [(*parent[:i], c, *parent[i + 1 :]) for i, d in enumerate(dims) for c in d.choices]
            if fresh := [edit for edit in edits if edit not in seen]:
                return fresh[rng.integers(len(fresh))]
        return tuple(d.at(rng.random()) for d in dims)

    def worker():
        while True:
            values = propose()
            seen[values] = (yield Request({d.name: v for d, v in zip(dims, values)}))["loss"]

    return worker


def top_three(task: Task, seed: int):
    """Train many random settings for a few epochs (or on a share of the data), and finish the top three.

    Regret is scored all along the budget, so the rule repeats: once cheap runs have cost `look` mean trainings, the
    best three not yet finished are trained in full. Under a limit, only settings that pass it are trained.
    """
    rng, problem = np.random.default_rng(seed), task.problem
    level, look = (4, 2.5) if problem.resumable else (1 / 9, 1.0)  # the best of a small grid on the -dev suites
    tried, chosen, spent = [], [], 0.0

    def worker():
        nonlocal spent
        while True:
            if chosen:
                yield Request(chosen.pop(0))
                continue
            params = problem.decode(rng.random(len(problem.dims)))
            if task.limit is not None and (yield Request(params, measure=True))["size"] > task.limit:
                continue
            out = yield Request(params, level)
            spent += out["cost"]
            if math.isfinite(out["loss"]):
                tried.append((out["loss"], params))
            if spent >= look * task.mean_cost:
                tried.sort(key=lambda pair: pair[0])
                chosen.extend(params for _, params in tried[:3])
                del tried[:3]
                spent = 0.0

    return worker
