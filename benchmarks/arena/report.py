"""Speed-ups over each peer, with how many runs stand behind them and how far they could move."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .records import Runs
from .referee import speedup

RESAMPLES = 200  # enough for the 5% and 95% points to two digits
FEWEST_SEEDS = 3  # below this a task's ratio is mostly luck, and resampling cannot show it


@dataclass(frozen=True)
class Comparison:
    ratios: dict[str, float]  # by task, for the tasks that both sides have
    seeds: tuple[int, int]  # the peer's fewest and most on a task
    interval: tuple[float, float] | None  # 90%; None with too few seeds on either side

    @property
    def overall(self) -> float:
        return _geometric_mean(list(self.ratios.values()))

    @property
    def worst(self) -> float:
        return min(self.ratios.values())


def _geometric_mean(values: list[float]) -> float:
    return float(np.exp(np.mean(np.log(values))))


def _interval(pairs: list[tuple[list[dict], list[dict]]]) -> tuple[float, float]:
    """A percentile bootstrap over the seeds of both sides. The tasks stay as they are."""
    rng = np.random.default_rng(0)
    pairs = [tuple([{"curve": np.array(run["curve"])} for run in runs] for runs in pair) for pair in pairs]

    def resample(runs: list[dict]) -> list[dict]:
        return [runs[i] for i in rng.integers(len(runs), size=len(runs))]

    draws = [_geometric_mean([speedup(resample(a), resample(b)) for a, b in pairs]) for _ in range(RESAMPLES)]
    low, high = np.percentile(draws, [5, 95])
    return float(low), float(high)


def compare(ours: Runs, theirs: Runs) -> Comparison | None:
    pairs = {task: (runs, theirs[task]) for task, runs in ours.items() if task in theirs}
    if not pairs:
        return None
    seeds = [len(peer) for _, peer in pairs.values()]
    enough = all(len(runs) >= FEWEST_SEEDS for pair in pairs.values() for runs in pair)
    ratios = {task: speedup(*pair) for task, pair in pairs.items()}
    return Comparison(ratios, (min(seeds), max(seeds)), _interval(list(pairs.values())) if enough else None)


def strongest(comparisons: dict[str, Comparison]) -> str | None:
    """The peer that we lead least, among those with enough seeds to tell."""
    known = [peer for peer, comparison in comparisons.items() if comparison.seeds[0] >= FEWEST_SEEDS]
    return min(known, key=lambda peer: comparisons[peer].overall, default=None)


def line(peer: str, comparison: Comparison, tasks: list[str]) -> str:
    interval = "[{:.2f}, {:.2f}]".format(*comparison.interval) if comparison.interval else "[too few seeds]"
    seeds = "-".join(map(str, sorted(set(comparison.seeds))))
    each = " ".join(f"{comparison.ratios[task]:.1f}" if task in comparison.ratios else "-" for task in tasks)
    counts = f"{len(comparison.ratios)}/{len(tasks)} tasks, {seeds} seeds"
    return f"  over {peer:28}{comparison.overall:6.2f}x {interval:16}{counts:24}by task: {each}"
