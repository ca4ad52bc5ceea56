"""Write one self-contained HTML page about a store, which a run may still be writing to."""

from __future__ import annotations

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store")
    parser.add_argument("-o", "--output", type=Path, default=Path("report.html"), help="default: %(default)s")


def run(args: argparse.Namespace) -> int:
    from tuner.report import write_html
    from tuner.study import load

    if args.output.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"the output must be an .html file, not {args.output}")
    write_html(load(args.store), args.output)
    print(args.output)
    return 0
