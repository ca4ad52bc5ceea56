"""Follow a search from another terminal, until it ends or Ctrl-C."""

from __future__ import annotations

import argparse
import time

EVERY = 1.0  # seconds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store")


def run(args: argparse.Namespace) -> int:
    from rich.live import Live
    from rich.text import Text

    from tuner.study import store
    from tuner.study.follower import Follower

    follower, is_over = Follower(args.store), False
    with Live(Text(follower.result.summary()), auto_refresh=False) as live:
        while not is_over:
            is_over = not store.is_in_use(follower.result.store)
            if follower.refresh():
                live.update(Text(follower.result.summary()), refresh=True)
            time.sleep(0 if is_over else EVERY)
    return 0
