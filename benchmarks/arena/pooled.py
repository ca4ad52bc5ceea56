"""Judge other values of `tuner.Config` against the default, with one vote for each family of tasks. See README.md."""

from __future__ import annotations

import argparse
import dataclasses
import json
from collections.abc import Callable, Iterable
from pathlib import Path

import tuner

from . import records, report
from .catalog import HOME
from .playing import Entry, play_suite
from .problems import DATA

# The -dev twins where there are any, so that the published suites stay a check.
SUITES = "epochs-dev,data-dev,latency-dev,blackbox-dev,modern,own,taskset-dev,misleading,cells,reactions"

Score = Callable[[dict, Iterable[str]], float]  # of constants, on some families


def family(task: str) -> str:
    """Its source of data. Suites share those, so to leave a suite out would not hide a family."""
    return task.split(":")[0]


@dataclasses.dataclass(frozen=True)
class Pool:
    suites: dict[str, dict[str, dict]]
    seeds: range
    processes: int
    log: Path

    @property
    def families(self) -> list[str]:
        return list(dict.fromkeys(family(task) for tasks in self.suites.values() for task in tasks))

    def compare(self, constants: dict, families: Iterable[str]) -> report.Comparison:
        """Speed-ups over the default, by family."""
        ours, default = (self._runs(Entry("tuner", each), set(families)) for each in (constants, {}))
        return report.compare(ours, default, group=family)

    def score(self, constants: dict, families: Iterable[str]) -> float:
        return self.compare(constants, families).overall

    def _runs(self, entry: Entry, families: set[str]) -> records.Runs:
        runs: records.Runs = {}
        for suite, tasks in self.suites.items():
            chosen = {name: task for name, task in tasks.items() if family(name) in families}
            for row in play_suite(entry, suite, chosen, self.seeds, self.processes, self.log):
                runs.setdefault(f"{row['task']}:{suite}", []).append(row)
        return runs


def search(score: Score, space: dict, families: list[str], trials: int) -> dict:
    """The constants that our own tuner finds best on `families`."""
    study = tuner.Study(space, maximize="speedup", seed=0)
    for _ in range(trials):
        if (job := study.ask()) is None:
            break
        study.tell(job, {"speedup": score(dict(job.params), families)}, cost=1.0)
    return study.best.params


def leave_one_out(score: Score, space: dict, families: list[str], trials: int) -> Iterable[tuple[str, dict]]:
    """For each family, the winner of a search that never saw it."""
    for left_out in families:
        yield left_out, search(score, space, [name for name in families if name != left_out], trials)


def _constant(text: str) -> tuple[str, object]:
    name, _, value = text.partition("=")
    if name not in {each.name for each in dataclasses.fields(tuner.Config)}:
        raise argparse.ArgumentTypeError(f"tuner.Config has no {name!r}")
    value, default = json.loads(value), getattr(tuner.Config(), name)
    return name, default._make(value) if hasattr(default, "_make") else tuple(value) if type(value) is list else value


def _dimension(name: str, low: float, high: float) -> tuner.Int | tuner.Float:
    default = getattr(tuner.Config(), name)
    kind = tuner.Int if isinstance(default, int) else tuner.Float
    return kind(low, high, default=default if low <= default <= high else None)


def _line(comparison: report.Comparison) -> str:
    each = " ".join(f"{name} {ratio:.2f}" for name, ratio in comparison.ratios.items())
    return f"{comparison.overall:.2f}x {report.interval(comparison)} over the default; by family: {each}"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.arena.pooled", description=__doc__)
    add = parser.add_argument
    add("constants", type=_constant, nargs="+", metavar="NAME=VALUE", help="as JSON; with --search, [low,high]")
    add("--save", type=Path, required=True, metavar="FILE", help="keep the runs in FILE, and reuse those kept")
    add("--search", type=int, metavar="TRIALS", help="search the ranges, leaving out one family at a time")
    add("--suites", default=SUITES, help="with commas")
    add("--seeds", type=int, default=6, help="how many seeds on each task")
    add("--jobs", type=int, default=1, help="processes")
    args = parser.parse_args(argv)
    known = json.loads((HOME / "tasks.json").read_text())
    if unknown := set(args.suites.split(",")) - set(known):
        parser.error(f"no suite {min(unknown)!r}; there are {', '.join(known)}")
    if not DATA.is_dir():
        parser.error(f"no data folder at {DATA}; set ARENA_DATA")

    pool = Pool({suite: known[suite] for suite in args.suites.split(",")}, range(args.seeds), args.jobs, args.save)
    constants = dict(args.constants)
    if args.search:
        if len(pool.families) < 2:
            parser.error("to leave a family out, the suites must hold two or more")
        space = {name: _dimension(name, *bounds) for name, bounds in constants.items()}
        for left_out, winner in leave_one_out(pool.score, space, pool.families, args.search):
            print(f"without {left_out}, {winner} won: {_line(pool.compare(winner, [left_out]))}", flush=True)
        constants = search(pool.score, space, pool.families, args.search)
        pool = dataclasses.replace(pool, seeds=range(args.seeds, 2 * args.seeds))  # its own seeds flatter a winner
    print(f"{constants}: {_line(pool.compare(constants, pool.families))}")


if __name__ == "__main__":
    main()
