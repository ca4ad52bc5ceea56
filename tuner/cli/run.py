"""Tune a program: tuner run problem.toml --trials 40 -- python train.py --lr {lr} --epochs {epochs}

The program prints its metrics as name=value, name: value or JSON. No shell is involved.
"""

from __future__ import annotations

import argparse
from contextlib import suppress
from pathlib import Path

from tuner.cli.common import add_search_arguments, search_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s PROBLEM [options] -- PROGRAM [ARGUMENT ...]"
    parser.add_argument("problem", help="a TOML file with the space and the goal")
    parser.add_argument("command", nargs="+", help="the program and its arguments, with {name} for each value")
    add_search_arguments(parser)
    parser.add_argument(
        "--pattern",
        action="append",
        default=[],
        metavar="NAME=REGEX",
        help="how to find a metric or the resumable axis in a line, with one group around the number",
    )
    parser.add_argument(
        "--related", action="append", default=[], metavar="FOLDER", help="a store, or a folder of stores, to learn from"
    )
    parser.add_argument(
        "--allow-code-change", action="store_true", help="the old scores hold, although the program has changed"
    )


def run(args: argparse.Namespace) -> int:
    from tuner.cli.problem_file import read_problem
    from tuner.runner import Driver, new_store, open_study
    from tuner.runner.fingerprint.files import ProgramChanged
    from tuner.runner.programs.command import Command
    from tuner.space import Problem, Space

    options, given = read_problem(args.problem), search_options(args)
    options |= {name: given.pop(name) for name in ("seed", "method") if name in given}
    options["related"] = args.related
    if args.trials is None and args.time is None:
        raise ValueError("say when to stop, with --trials or --time")
    goals = ("minimize", "maximize", "fidelity", "constraints", "tasks", "depends", "observe")
    problem = Problem(Space(options["space"]), **{name: options[name] for name in goals if name in options})
    patterns = _patterns(args.pattern)
    commands = {task: Command(args.command, problem, task, patterns) for task in problem.tasks}
    folder = given.pop("store", None) or new_store(Path(args.problem).stem)
    driver = Driver(commands, **given)
    result = None
    while result is None:  # opening the store again finds out which results an edit has outdated
        with open_study(folder, commands, args.allow_code_change, **options) as study, suppress(ProgramChanged):
            result = driver.run(study)
    print(result)
    return 0 if result.best or not problem.objectives else 1


def _patterns(options: list[str]) -> dict[str, str]:
    patterns: dict[str, str] = {}
    for option in options:
        name, equals, pattern = option.partition("=")
        if not equals:
            raise ValueError(f"--pattern takes NAME=REGEX, not {option!r}")
        if name in patterns:
            raise ValueError(f"--pattern is given twice for {name}")
        patterns[name] = pattern
    return patterns
