"""NAS-Bench-201 and NAS-Bench-Macro through `nas.SearchSpace`, scored by the arena's referee against its peers.

Run `ARENA_DATA=folder python -m benchmarks.nas_tables SUITE CONTENDER ... [--seeds 10] [--save FILE]`. The first
contender is compared with the others, and with the arena's recorded peers. The suites are the arena's `cells`, its
NAS-Bench-201 tasks under a device's `latency` limit, and `short`, where a 12-epoch training may precede a full one.
benchmarks/arena/README.md credits the data.
"""

import argparse
import itertools
import json
import zlib
from functools import partial
from pathlib import Path

import numpy as np

import nas
import tuner
from benchmarks.arena import records, report
from benchmarks.arena.catalog import HOME, load
from benchmarks.arena.contenders import CONTENDERS
from benchmarks.arena.problems import DATA, Cells, Dim
from benchmarks.arena.referee import Referee, Request, Task

SHORT, FULL = 12, 200  # epochs
SHORT_BUDGET = 30  # full trainings


class Choices(nas.SearchSpace):
    """One operation for each place."""

    def __init__(self, dims):
        self.places, self.operations = len(dims), dims[0].choices

    def sample(self, rng):
        return tuple(self.operations[i] for i in rng.integers(len(self.operations), size=self.places))

    def mutate(self, candidate, rng):
        place, choice = divmod(int(rng.integers(self.places * (len(self.operations) - 1))), len(self.operations) - 1)
        others = [operation for operation in self.operations if operation != candidate[place]]
        return (*candidate[:place], others[choice], *candidate[place + 1 :])


class CellSpace(Choices):
    """Each operation on a path from input to output is a node. Masses grow with the work that it does."""

    ENDS = ((0, 1), (0, 2), (1, 2), (0, 3), (1, 3), (2, 3))
    MASSES = (("skip_connect", 1), ("avg_pool_3x3", 1), ("nor_conv_1x1", 2), ("nor_conv_3x3", 4))
    costs = nas.LabelCosts(
        {("nor_conv_1x1", "nor_conv_3x3"): 0.2, ("skip_connect", "avg_pool_3x3"): 0.5}
        | dict.fromkeys(itertools.product(["nor_conv_1x1", "nor_conv_3x3"], ["skip_connect", "avg_pool_3x3"]), 1.5),
        groups=[["nor_conv_1x1", "nor_conv_3x3"]],
    )

    def sizes(self, candidate, graph):
        """An operation that leads nowhere still takes time."""
        masses = dict(self.MASSES)
        return 1 + sum(masses.get(operation, 0) for operation in candidate), 1 + sum(graph.masses), len(graph)

    def graph(self, candidate):
        live = [(*ends, operation) for ends, operation in zip(self.ENDS, candidate) if operation != "none"]
        for _ in range(2):
            fed, feeding = {0, *(v for _, v, _ in live)}, {3, *(u for u, _, _ in live)}
            live = [(u, v, operation) for u, v, operation in live if u in fed and v in feeding]
        nodes = [(None, 0, "in"), *live, (3, -1, "out")]
        edges = [(i, j) for i, a in enumerate(nodes) for j, b in enumerate(nodes) if a[1] == b[0]]
        masses = dict(self.MASSES)
        return nas.Graph([node[2] for node in nodes], edges, [masses.get(node[2], 0) for node in nodes])


class MacroSpace(Choices):
    """A chain. A stage's first block halves the image, so its "identity" is a layer; the others' are no layer."""

    PLACES = ("down1", "stage1", "down2", "stage2", "stage2", "down3", "stage3", "stage3")
    MASSES = (("identity", 0.2), ("mb3_k3", 1.0), ("mb6_k5", 2.0))
    costs = nas.LabelCosts(
        {
            (f"{a} {p}", f"{b} {q}"): 0.3 * (a != b) + 0.5 * (p != q)
            for (a, p), (b, q) in itertools.combinations(itertools.product(dict(MASSES), dict.fromkeys(PLACES)), 2)
        }
    )

    def graph(self, candidate):
        blocks = [(op, place) for op, place in zip(candidate, self.PLACES) if op != "identity" or "down" in place]
        masses = dict(self.MASSES)
        edges = itertools.pairwise(range(len(blocks)))
        return nas.Graph([f"{op} {place}" for op, place in blocks], edges, [masses[op] for op, _ in blocks])


class ShortCells(Cells):
    """The 12-epoch schedule is a training of its own. Its cost is taken to be 12/200 of a full one."""

    def __init__(self, family, dataset):
        super().__init__(family, dataset)
        self.fidelity = Dim("epochs", "int", SHORT, FULL)
        self.short = 1 - np.load(DATA / family / "nasbench201.npz")[f"{dataset}_val_acc_12"] / 100

    def evaluate(self, params, level, rng):
        if level in (None, FULL):
            return super().evaluate(params, level, rng)
        cell = tuple(d.choices.index(params[d.name]) for d in self.dims)
        return {"loss": float(self.short[cell]), "cost": SHORT / FULL}


def graph_search(task, seed, method=None, fidelity=True, **domain):
    dims, options = task.problem.dims, {}
    space = (CellSpace if isinstance(task.problem, Cells) else MacroSpace)(dims)
    if task.fidelity and fidelity:
        options["fidelity"] = {"epochs": tuner.Fidelity(levels=[SHORT, FULL])}
    if task.limit is not None:
        options |= {"constraints": {"size": tuner.AtMost(task.limit)}, "tasks": {"train": "loss", "measure": "size"}}
    domain = nas.Architectures(space, **domain)
    method = method or nas.Auto()
    study = tuner.Study(domain, minimize="loss", budget=task.budget, method=method, seed=seed, **options)

    def worker():
        while True:
            job = study.ask()
            params = {d.name: choice for d, choice in zip(dims, job.params["architecture"])}
            out = yield Request(params, job.fidelity.get("epochs"), measure=job.task == "measure")
            cost = out.pop("cost")
            study.tell(job, out, cost=cost)

    return worker


def regularised_evolution(task, seed, population=10, tournament=3):
    """Real et al. 2019: a mutant of the best of a random few replaces the oldest. No cell is paid for twice."""
    rng, dims, seen, alive = np.random.default_rng(seed), task.problem.dims, {}, []
    space = CellSpace(dims)

    def worker():
        while True:
            if len(alive) < population:
                child = space.sample(rng)
            else:
                child = space.mutate(
                    min((alive[i] for i in rng.integers(population, size=tournament)), key=seen.get), rng
                )
            if child not in seen:
                seen[child] = (yield Request({d.name: choice for d, choice in zip(dims, child)}))["loss"]
            alive[:] = [*alive, child][-population:]

    return worker


PLAYERS = CONTENDERS | {
    "nas": graph_search,
    "nas-no-otmann": partial(graph_search, nu=()),
    "nas-single": partial(graph_search, fidelity=False),
    "nasbot": partial(graph_search, method=nas.Nasbot()),
    "regularised-evolution": regularised_evolution,
}


def tasks_of(suite):
    suites = json.loads((HOME / "tasks.json").read_text())
    if suite != "short":
        return {name: task for name, task in suites[suite].items() if name.startswith("nas")}
    changed = {"budget": SHORT_BUDGET, "mean_cost": 1.0}
    return {name: task | changed for name, task in suites["cells"].items() if name.startswith("nasbench201")}


def play(suite, contender, seeds, save):
    """Seed by seed, with the arena's random streams. Runs that are in `save` already are not played again."""
    tasks = tasks_of(suite)
    rows = [
        row for row in (records.read(save) if save else []) if (row["suite"], row["contender"]) == (suite, contender)
    ]
    problems = {name: ShortCells(*name.split(":")) if suite == "short" else load(name) for name in tasks}
    for seed, name in itertools.product(range(seeds), tasks):
        if not any((row["task"], row["seed"]) == (name, seed) for row in rows):
            stream = zlib.crc32(f"{name}/{seed}".encode()) >> 1
            run = Referee(Task(problems[name], **tasks[name]), stream).play(PLAYERS[contender], stream)
            rows.append({"suite": suite, "contender": contender, "task": name, "seed": seed, **run})
            if save:
                records.append(save, rows[-1])
    print(f"{contender}: {len(rows)} runs, {np.mean([row['cpu'] for row in rows]):.1f} CPU s each", flush=True)
    return records.by_task(rows, contender)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=["cells", "latency", "short"])
    parser.add_argument("contenders", nargs="+", choices=PLAYERS)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--save", type=Path, help="keep the runs in this file, and reuse those kept")
    args = parser.parse_args()
    played = {name: play(args.suite, name, args.seeds, args.save) for name in args.contenders}
    ours, recorded = played.pop(args.contenders[0]), records.read(HOME / "peers" / f"{args.suite}.jsonl")
    peers = {name: records.by_task(recorded, name) for name in sorted({row["contender"] for row in recorded})}
    for name, theirs in (peers | played).items():
        if comparison := report.compare(ours, theirs):
            print(report.line(name, comparison, list(ours)))


if __name__ == "__main__":
    main()
