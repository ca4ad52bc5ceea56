"""Have a search try some values next: a running one, or else the next run on this store."""

from __future__ import annotations

import argparse

from tuner.cli.common import assignment


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store")
    parser.add_argument("values", nargs="+", metavar="NAME=VALUE", help="the search chooses the other parameters")


def run(args: argparse.Namespace) -> int:
    from tuner.runner.driver.steering import send
    from tuner.space import Space
    from tuner.study import load, store
    from tuner.study.queue import checked

    result = load(args.store)
    space = result.problem.domain
    if not (isinstance(space, Space) and result.store):
        raise ValueError("only a search of Float, Int and Choice parameters takes trials from the command line")
    send(result.store, space.dump(checked(space, dict(assignment(text, space, "enqueue") for text in args.values))))
    print("Enqueued." if store.is_in_use(result.store) else "Enqueued for the next run on this store.")
    return 0
