"""What all commands share: how they fail, and the options of a search."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tuner.errors import TunerError

if TYPE_CHECKING:
    from tuner.space import Space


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


def assignment(text: str, space: Space, what: str) -> tuple[str, Any]:
    from tuner.sheets import fold
    from tuner.space import Choice, Int

    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals or name not in space.dimensions:
        raise ValueError(f"{what} takes NAME=VALUE, where NAME is one of {', '.join(space.names)}; not {text!r}")
    dimension = space.dimensions[name]
    if isinstance(dimension, Choice):
        for spelling in (str, fold):
            if len(found := [c for c in dimension.choices if spelling(str(c)) == spelling(value)]) == 1:
                return name, found[0]
    try:
        number = float(value)
    except ValueError:
        raise ValueError(f"{what} {name}={value} is not a value of {dimension!r}") from None
    return name, int(number) if isinstance(dimension, Int) and number.is_integer() else number


def _workers(text: str) -> int | str | list[str]:
    return int(text) if text.isdecimal() else text if text == "gpus" else text.split(",")
