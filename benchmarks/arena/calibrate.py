"""Work out tasks' constants (typical and best loss, mean cost, limit, budget), and add them to a suite."""

from __future__ import annotations

import argparse
import json

import numpy as np

from .catalog import HOME, load
from .problems import Problem

SAMPLE = 8000  # random settings
ISLANDS, BROOD, GENERATIONS = 10, 40, 60  # the search for the best loss: 24,000 more settings
FEASIBLE = 0.25  # the share of the space that meets a limit


def _outcomes(problem: Problem, points: np.ndarray) -> dict[str, np.ndarray]:
    return problem.truths([problem.decode(point) for point in points])


def _losses(outcomes: dict[str, np.ndarray], limit: float | None) -> np.ndarray:
    counts = np.isfinite(outcomes["loss"]) & (limit is None or outcomes["size"] <= limit)
    return np.where(counts, outcomes["loss"], np.inf)


def _lowest(problem: Problem, points: np.ndarray, losses: np.ndarray, limit: float | None, rng) -> float:
    """Climb from each of the best points on its own, changing a few inputs by steps of many sizes."""
    top = np.argsort(losses)[:ISLANDS]
    points, losses, shape = points[top], losses[top], (ISLANDS, BROOD, points.shape[1])
    for _ in range(GENERATIONS):
        moves = rng.standard_normal(shape) * 10 ** rng.uniform(-2.3, 0, (ISLANDS, BROOD, 1)) * (rng.random(shape) < 0.4)
        brood = np.clip(points[:, None] + moves, 0, 1)
        found = _losses(_outcomes(problem, brood.reshape(-1, shape[2])), limit).reshape(shape[:2])
        better = found.min(1) < losses
        points[better], losses[better] = brood[better, found.argmin(1)[better]], found.min(1)[better]
    return float(losses.min())


def calibrate(problem: Problem, trainings: float, workers: int, fidelity: bool, limited: bool) -> dict:
    rng = np.random.default_rng(0)
    points = rng.random((SAMPLE, len(problem.dims)))
    outcomes = _outcomes(problem, points)
    limit = float(np.quantile(outcomes["size"], FEASIBLE)) if limited else None
    mean_cost = float(outcomes["cost"].mean()) if fidelity else None
    losses = _losses(outcomes, limit)
    task = {
        "typical": np.median(losses[outcomes["size"] <= limit] if limited else losses),
        "budget": trainings * (mean_cost or 1),
        "best": _lowest(problem, points, losses, limit, rng),
        "mean_cost": mean_cost,
        "limit": limit,
    }
    return {"workers": workers, **{name: float(f"{value:.7g}") for name, value in task.items() if value is not None}}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.arena.calibrate", description=__doc__)
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--trainings", type=float, required=True, help="the clock's budget, in mean full trainings")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--fidelity", action="store_true", help="offer the problem's fidelities, at its own costs")
    parser.add_argument("--limit", action="store_true", help="limit size to what a quarter of the space meets")
    parser.add_argument("--suite", help="add the tasks to this suite of tasks.json (default: only print them)")
    args = parser.parse_args()
    path = HOME / "tasks.json"
    suites = json.loads(path.read_text())
    if present := set(args.tasks) & set(suites.get(args.suite, ())):
        parser.error(f"{args.suite} has {', '.join(sorted(present))}; new constants would void the recorded runs")
    for name in args.tasks:
        task = calibrate(load(name), args.trainings, args.workers, args.fidelity, args.limit)
        print(name, json.dumps(task))
        if args.suite:
            suites.setdefault(args.suite, {})[name] = task
            path.write_text(json.dumps(suites, indent=1) + "\n")


if __name__ == "__main__":
    main()
