"""Parallel coordinates, as plain lines: Plotly's own need WebGL."""

from __future__ import annotations

from typing import Any

import numpy as np
import plotly.graph_objects as go
from scipy.stats import rankdata

from tuner.report.figures import figure, label, lines, thinned
from tuner.report.plots import MAX_CURVES, NothingToPlot, first_metric
from tuner.space import Choice, Dimension
from tuner.space.dimensions import is_number
from tuner.study import Result

MAX_AXES, MAX_LABELS = 12, 8


def plot_parallel(result: Result, metric: str | None = None) -> go.Figure:
    """A line for each trial, through its parameters to the rank of its score.

    Args:
        result: A search's result.
        metric: By default the first objective.
    """
    metric, dimensions = first_metric(result, metric), dict(list(result.problem.domain.dimensions.items())[:MAX_AXES])
    scored = [trial for trial in result.trials if trial.error is None and is_number(trial.metrics.get(metric))]
    if len(scored) < 2 or not dimensions:
        raise NothingToPlot("it takes two scores, and a space of parameters")
    trials = [*thinned(scored, MAX_CURVES), *result.pareto[:1]]
    scores = np.array([trial.metrics[metric] for trial in trials])
    ranks = (rankdata(scores) - 1) / (len(scores) - 1)
    is_good = ranks < 0.25 if result.problem.objectives.get(metric, 1) > 0 else ranks > 0.75
    paths = [
        [
            *enumerate(
                _height(each, trial.params[name]) if name in trial.params else None for name, each in dimensions.items()
            ),
            (len(dimensions), rank),
        ]
        for trial, rank in zip(trials, ranks.tolist())
    ]
    traces = [
        lines("stopped", [path for path, good in zip(paths, is_good) if not good], name="the rest", opacity=0.35),
        lines("complete", [path for path, good in zip(paths, is_good) if good], name="the best quarter", opacity=0.6),
        lines("best", paths[-1:] if result.pareto else [], width=3),
    ]
    ticks = [[(_height(each, value), value) for value in _shown(each)] for each in dimensions.values()]
    ticks.append([(share, np.quantile(scores, share)) for share in (0, 0.5, 1)])
    notes = [
        {"x": x, "y": y, "text": label(f"{value:.4g}" if isinstance(value, float) else str(value)[:20])}
        | {"showarrow": False, "bgcolor": "white", "font": {"size": 11}}
        for x, each in enumerate(ticks)
        for y, value in each
    ]
    names = {"tickvals": list(range(len(ticks))), "ticktext": list(map(label, [*dimensions, metric]))}
    across = names | {"gridcolor": "#616e7c", "range": [-0.3, len(ticks) - 0.7]}
    return figure(traces, xaxis=across, yaxis={"visible": False}, annotations=notes, hovermode=False)


def _shown(dimension: Dimension) -> list[Any]:
    if isinstance(dimension, Choice):
        return list(thinned(dimension.choices, MAX_LABELS))
    return [dimension.decode(share) for share in (0.0, 0.5, 1.0)]


def _height(dimension: Dimension, value: Any) -> float | None:
    if (code := dimension.encode(value)) is None:
        return None
    return round(code / max(dimension.count - 1, 1) if isinstance(dimension, Choice) else code, 4)
