"""Turning what a user's function gives into plain metrics."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tuner.errors import MissingMetric
from tuner.policy.records import Metrics
from tuner.space.dimensions import is_number


def plain_metrics(given: Any, expected: Sequence[str]) -> Metrics:
    """A mapping of JSON values, from a mapping or from the one number of a task with one metric."""
    if not isinstance(given, Mapping):
        if len(expected) != 1:
            raise MissingMetric(f"expected a mapping with the metrics {', '.join(expected)}, but got {given!r}")
        given = {expected[0]: given}
    metrics = {str(name): _plain(value) for name, value in given.items()}
    for name in expected:
        if isinstance(metrics.get(name), bool):
            metrics[name] = int(metrics[name])
        if not isinstance(metrics.get(name), int | float | None):
            raise MissingMetric(f"the metric {name!r} must be one number, not {given[name]!r}")
    return metrics


def _plain(value: Any) -> Any:
    if hasattr(value, "item") and math.prod(getattr(value, "shape", ())) == 1:
        value = value.item()
    return value if isinstance(value, str | int | float | None) else str(value)


def flaw(metrics: Metrics, expected: Sequence[str]) -> str | None:
    """Why these metrics fail their trial, if they do."""
    bad = [name for name in expected if name in metrics and not is_number(metrics[name])]
    return f"{bad[0]} is {metrics[bad[0]]}" if bad else None


def require(metrics: Metrics, names: Sequence[str], task: str) -> None:
    if missing := [name for name in names if name not in metrics]:
        raise MissingMetric(f"the task {task!r} must give the metric {missing[0]!r}, but gave {sorted(metrics)}")
