"""Write one self-contained HTML page about a store, which a search may still be writing to."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

DEFAULT_OUTPUT = Path("report.html")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("-o", "--output", type=Path, help=f"default: {DEFAULT_OUTPUT}")
    where.add_argument("--serve", action="store_true", help="show it on 127.0.0.1 instead, updating itself")
    parser.add_argument("--port", type=int, default=0, help="to serve on (default: any free one)")


def _serve(store: str, port: int) -> int:
    from tuner.report.server import ReportServer

    if hasattr(os, "nice"):
        os.nice(19)  # the search comes first
    with ReportServer(store, port) as server:
        print(server.url, flush=True)
        server.serve_forever()
    return 0


def run(args: argparse.Namespace) -> int:
    from tuner.report.page import is_report, write_html
    from tuner.study import load

    if args.serve:
        return _serve(args.store, args.port)
    output = args.output or DEFAULT_OUTPUT
    if output.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"the output must be an .html file, not {output}")
    if args.output is None and output.exists() and not is_report(output):
        raise ValueError(f"{output} exists and is not one of our reports; name the file to write with -o")
    write_html(load(args.store), output)
    print(output)
    return 0
