"""`tuner suggest`: the next experiments, from a table of those done so far."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tuner.cli.common import assignment

if TYPE_CHECKING:
    from tuner.space import Dimension

MAX_SUGGESTIONS = 2_000  # more than the largest well plate holds
DIGITS = 5  # significant digits in a printed value: more than anyone can set by hand


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("problem", help="a TOML file with the space and the goal")
    parser.add_argument("results", help="a CSV file of experiments; it may be missing or empty, and is never changed")
    parser.add_argument("-n", type=int, default=1, help="how many experiments to suggest (default 1)")
    parser.add_argument(
        "--fixed", action="append", default=[], metavar="NAME=VALUE", help="hold a parameter; may be repeated"
    )
    parser.add_argument("--cost", metavar="COLUMN", help="the column that says what each experiment cost")
    parser.add_argument("--allow-outside", action="store_true", help="learn from rows that lie outside the space")
    parser.add_argument(
        "--all-columns", action="store_true", help="print the results file's columns, so that rows can be pasted in"
    )


def run(args: argparse.Namespace) -> int:
    from tuner.cli.problem_file import read_problem
    from tuner.sheets import to_csv
    from tuner.space import Space
    from tuner.study import Study
    from tuner.study.table import TASK

    if not 1 <= args.n <= MAX_SUGGESTIONS:
        raise ValueError(f"-n must be from 1 to {MAX_SUGGESTIONS:,}, not {args.n}")
    options = read_problem(args.problem)
    options["pause"] = False  # a row can't say at which step its job started, so every job starts afresh
    study = Study(**options)
    problem, space = study.problem, study.problem.domain
    assert isinstance(space, Space)
    fixed = dict(assignment(text, space, "--fixed") for text in args.fixed)
    exists = Path(args.results).exists()
    pending = study.add_table(args.results, cost=args.cost, strict=not args.allow_outside) if exists else []
    finished, known = len(study.history.finished), len(study.history.settings)
    jobs = study.ask(args.n, fixed=fixed)

    names = [*space.names, *problem.axes, *([TASK] if problem.side_tasks else [])]
    layout = [(name, name) for name in names]
    if args.all_columns:
        layout = _layout_of(args.results if exists else None, names, list(problem.task_of))
    rows = []
    for job in jobs:
        values = {TASK: job.task} | job.params | job.fidelity
        if job.setting >= known:  # a trial from the table must come back as it was written
            values |= {name: _rounded(v, space.dimensions[name]) for name, v in job.params.items() if name not in fixed}
        rows.append([values.get(name) for _, name in layout])
    sys.stdout.write(to_csv([heading for heading, _ in layout], rows))

    state = f"{finished} finished, {len(pending)} pending" if exists else "no such file, so the design starts afresh"
    print(f"{args.results}: {state}.", file=sys.stderr)
    if len(jobs) < args.n:
        print(f"Only {len(jobs)} untried configurations were left; repeats = true allows more.", file=sys.stderr)
    return 0


def _layout_of(path: str | None, names: list[str], metrics: list[str]) -> list[tuple[str, str]]:
    """The table's headings, each with the name that goes under it, if any; then the columns that it lacks."""
    from tuner.sheets import read_table

    layout, lacking = [], names + metrics
    if path is not None:
        table = read_table(path, lacking)
        placed = {table.index(name): name for name in names if name in table}
        layout = [(heading, placed.get(position, "")) for position, heading in enumerate(table.header)]
        lacking = [name for name in lacking if name not in table]
    return layout + [(name, name) for name in lacking]


def _rounded(value: Any, dimension: Dimension) -> Any:
    """The fewest digits, from DIGITS up, that keep a continuous value in its range and in its place there."""
    if dimension.count == float("inf"):
        for digits in range(DIGITS, 17):
            short = float(f"{value:.{digits}g}")
            if dimension.holds(short) and abs((dimension.encode(short) or 0) - (dimension.encode(value) or 0)) < 1e-4:
                return short
    return value
