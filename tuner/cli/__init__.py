"""The `tuner` command. Each subcommand imports what it needs when it runs, so that `--help` answers at once."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from tuner.cli import enqueue, export, report, run, show, suggest, watch
from tuner.cli.common import run_command

COMMANDS = {
    "run": (run, "tune a program in any language"),
    "show": (show, "summarise a store"),
    "watch": (watch, "follow a running search"),
    "enqueue": (enqueue, "have a search try some values next"),
    "report": (report, "write a store's report as one HTML page, or serve it live"),
    "export": (export, "write a store's trials as CSV or JSON"),
    "suggest": (suggest, "print the next experiments to do by hand"),
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="tuner", description="Tune programs, plan experiments, and read results.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(handler=module.run)
    return run_command(parser, argv)
