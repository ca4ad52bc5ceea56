"""What all commands share: how they fail, and the options of a search."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence
from typing import Any

from tuner.errors import TunerError


def run_command(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> int:
    """Call the parsed `handler`. A user's mistake is one line and exit status 1; a fault of ours keeps its trace."""
    args = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Windows would write a redirected table in its code page
    try:
        status = args.handler(args)
        sys.stdout.flush()
        return int(status)
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (TunerError, ValueError, OSError) as error:
        from tuner.study.summary import escaped

        print(escaped(f"{parser.prog}: {error}"), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def add_search_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--trials", type=int, help="trials to train, in all on this store")
    add("--time", help="wall time, in all on this store: seconds, or such as 30m")
    add("--timeout", help="the longest that one job may take")
    add("--workers", type=_workers, help="a number, gpus, or devices such as cuda:0,cuda:1")
    add("--store", help="the folder for results; the same one resumes (default: a new one under runs/)")
    add("--seed", type=int)
    add("--method", help="the search method (default: auto)")
    add("--quiet", action="store_true", help="show no progress")


def search_options(args: argparse.Namespace) -> dict[str, Any]:
    """Those of `add_search_arguments` that were given, under the names that `run` takes."""
    names = ("trials", "time", "timeout", "workers", "store", "seed", "method")
    return {name: value for name in names if (value := getattr(args, name)) is not None} | {"progress": not args.quiet}


def _workers(text: str) -> int | str | list[str]:
    return int(text) if text.isdecimal() else text if text == "gpus" else text.split(",")
