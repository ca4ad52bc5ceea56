"""The `nas` command. Each subcommand imports what it needs when it runs, so that `--help` answers at once."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any

from tuner.cli.common import add_search_arguments, run_command, search_options


def _split(text: str) -> float | str:
    """A count, a share, or a path."""
    return int(text) if text.isdecimal() else float(text) if text.replace(".", "", 1).isdecimal() else text


def _kind(text: str) -> tuple[str, str]:
    return text.rpartition("=")[::2]


_SEARCH_OPTIONS: dict[str, dict[str, Any]] = {
    "max_latency_ms": {"type": float, "help": "for one example on a worker's device"},
    "max_parameters": {"type": float},
    "max_flops": {"type": float, "help": "for one example, at two to a multiply-add"},
    "latency_batch_size": {"type": int, "help": "time a batch of this size instead"},
    "latency_device": {"help": "time on this device instead, such as cpu"},
    "runtime": {"choices": ["torch", "onnx"], "help": "what latency is timed in"},
    "metric": {"help": "accuracy, balanced_accuracy, f1, roc_auc or log_loss; rmse or mae"},
    "start": {"help": "a trained network to cut: a name on the Hugging Face Hub, or a folder"},
    "epochs": {"type": int, "help": "of each training (default: from the time)"},
    "final_epochs": {"type": int, "help": "of the final training alone"},
    "ensemble": {"action": argparse.BooleanOptionalAction, "help": "average several networks where the limits allow"},
    "limit": {"type": int, "help": "use only this many examples"},
    "validation": {"type": _split, "help": "a path, or a share or count of examples to hold out"},
    "test": {"type": _split, "help": "the same, for the test split"},
    "task": {"choices": ["classification", "regression"]},
    "target": {"help": "the CSV column to predict"},
    "ignore": {"action": "append", "metavar": "COLUMN", "help": "a CSV column to leave out; may be repeated"},
    "kinds": {"action": "append", "type": _kind, "metavar": "COLUMN=KIND", "help": "number, category or date"},
    "skip_unreadable": {"action": "store_true", "help": "leave out damaged image files"},
    "channels": {"choices": ["first", "last"], "help": "where image arrays have their channels"},
    "image_size": {"type": int, "help": "the longer side that image files are resized to"},
}


def _search(args: argparse.Namespace) -> int:
    import nas

    if args.trials is None and args.time is None:
        raise ValueError("say when to stop, with --time or --trials")
    given = {name: value for name in _SEARCH_OPTIONS if (value := getattr(args, name)) is not None}
    given["kinds"] = dict(args.kinds or ())
    result = nas.search(args.data, **given, **search_options(args))
    print(result)
    return 0 if result.best else 1


def _show(args: argparse.Namespace) -> int:
    import nas

    print(nas.load(args.store))
    return 0


def _export(args: argparse.Namespace) -> int:
    import nas

    nas.load(args.store).model().export(args.output)
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="nas", description="Search for a neural network, and train it.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    search = commands.add_parser(
        "search",
        help="find and train a network for a data set",
        description="--time covers everything, the final training included. Methods: auto, nasbot, evolution, random.",
    )
    search.add_argument("data", help="CIFAR or idx files, a folder of images for each class, an .npz or a CSV file")
    add_search_arguments(search)
    for name, options in _SEARCH_OPTIONS.items():
        search.add_argument("--" + name.replace("_", "-"), **options)
    show = commands.add_parser("show", help="summarise a search, with its test result")
    export = commands.add_parser("export", help="write the trained model as torch.export, ONNX or PyTorch source")
    for command in (show, export):
        command.add_argument("store")
    export.add_argument("-o", "--output", required=True, help="a file name that ends in .pt2, .onnx or .py")
    for command, handler in ((search, _search), (show, _show), (export, _export)):
        command.set_defaults(handler=handler)
    return run_command(parser, argv)
