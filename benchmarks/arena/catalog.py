"""Problems by name."""

from __future__ import annotations

from pathlib import Path

from .problems import Cells, Function, Macro, Problem, Table, Yahpo
from .real import Curves, OwnCurves, Reaction
from .stress import Misleading, TaskSet, TwoAxes

HOME = Path(__file__).resolve().parent  # holds tasks.json and peers/
_FAMILIES = {
    "lcbench": Yahpo,
    "rbv2_xgboost": Yahpo,
    "fcnet": Table,
    "hpobench_mlp": Table,
    "nasbench201": Cells,
    "nas_bench_macro": Macro,
    "curves": Curves,
    "reactions": Reaction,
}


def load(name: str) -> Problem:
    """`name` is a family and its arguments, joined by colons: `lcbench:3945`, `levy:10:1`."""
    family, *args = name.split(":")
    if family == "misleading":
        return Misleading(args[0], args[1], load(":".join(args[2:])))
    if family.startswith("own_"):  # each kind of model is a family
        return OwnCurves(family.removeprefix("own_"))
    if family in ("taskset", "two_axes"):
        return (TaskSet if family == "taskset" else TwoAxes)(*args)
    return _FAMILIES.get(family, Function)(family, *args)
