"""What the package has learned from public tables. `python -m benchmarks.boosting.portfolio` rebuilds it.

A library's file has the winner of a search on each table, and for each table:

    loss, seconds      of every winner on it, which make the table a related run like any other
    default_rounds     the best round of the library's defaults, which is early if the table is small or noisy
    useful_shrinkage   the sum of its own winner's learning rates, up to the best round
"""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tuner.history.related import RelatedRun
from tuner.space import Dimension, Params, Space
from tuner.study import Study

ALIKE_SHARE = 0.5  # of the tables; the search's own results then tell those apart


def path_of(library: str) -> Path:
    return Path(__file__).with_name(f"{library}.json")


class Portfolio:
    def __init__(self, library: str) -> None:
        contents = json.loads(path_of(library).read_text(encoding="utf-8"))
        self.settings: list[Params] = contents["settings"]
        self.tables: dict[str, dict[str, Any]] = contents["tables"]

    def alike(self, default_rounds: int) -> list[str]:
        """The tables on which the defaults were best at about this round."""
        gaps = {name: abs(math.log(table["default_rounds"] / default_rounds)) for name, table in self.tables.items()}
        widest = sorted(gaps.values())[int(ALIKE_SHARE * len(gaps)) - 1]
        return [name for name, gap in gaps.items() if gap <= widest]

    def runs(self, space: Mapping[str, Dimension], settings: list[Params], tables: list[str]) -> list[RelatedRun]:
        """`settings` are the winners, as values of `space`."""
        runs, domain = [], Space(space)
        for name in tables:
            study, table = Study(domain, minimize="loss", seed=0), self.tables[name]
            for params, loss, seconds in zip(settings, table["loss"], table["seconds"]):
                study.add({key: params[key] for key in space if key in params}, loss, cost=seconds, strict=False)
            runs.append(RelatedRun.of(f"public table {name}", study.history))
        return runs
