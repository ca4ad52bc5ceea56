"""A result as a table or as JSON."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

from tuner.study import Result, TrialResult
from tuner.study.summary import cause


def table(result: Result) -> tuple[list[str], list[list[Any]]]:
    """A header and rows of numbers, text and None. A failure is given by its first line."""
    records = result.records()
    header = list(records[0]) if records else ["trial", "state"]
    rows = [{**record, "failure": cause(record["failure"])} for record in records]
    return header, [[_cell(value) for value in row.values()] for row in rows]


def _cell(value: Any) -> Any:
    if isinstance(value, dict | list):
        return json.dumps(_strict(value))
    return value if isinstance(value, str | int | float | None) else repr(value)


def to_json(result: Result) -> str:
    def entry(trial: TrialResult) -> dict[str, Any]:
        names = ("number", "state", "params", "fidelity", "metrics", "feasible", "cost", "error", "info")
        return {name: getattr(trial, name) for name in names}

    document = {
        "best": entry(result.best) if result.best else None,
        "why_no_best": result.why_no_best,
        "pareto": [entry(trial) for trial in result.pareto],
        "cost": result.cost,
        "problem": result.problem.describe(),
        "trials": [entry(trial) for trial in result.trials],
        "rejected": [entry(trial) for trial in result.rejected],
    }
    return json.dumps(_strict(document), allow_nan=False)


def _strict(value: Any) -> Any:
    """JSON has no NaN, and no objects other than its own."""
    if isinstance(value, Mapping):
        return {str(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else repr(value)
