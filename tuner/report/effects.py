"""What the GP says about each parameter, at full fidelity and across the whole space."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
import plotly.graph_objects as go

from tuner.history import State
from tuner.methods import Auto
from tuner.report.figures import COLOURS, axis, figure, label, log_scale
from tuner.report.plots import NothingToPlot, first_metric
from tuner.space import Array, Choice, Space
from tuner.study import Result
from tuner.surrogates.models import Model, Models

MIN_RESULTS = 5
SAMPLES = 256  # points that each average is taken over; about 10% error on an importance
GRID = 15
MAX_EFFECTS, COLUMNS = 9, 3


@lru_cache(4)
def _model(result: Result, metric: str) -> tuple[Space, Model]:
    space = result.problem.domain
    if not isinstance(space, Space) or len(result.history.observed[metric]) < MIN_RESULTS:
        raise NothingToPlot(f"this needs named parameters and {MIN_RESULTS} results")
    model = Models(result.history, Auto().parts.surrogate, State(), Auto().config).of(metric)
    assert model
    return space, model


def importances(result: Result, metric: str | None = None) -> dict[str, float]:
    """Each parameter's share of a metric's variation, largest first.

    The shares are total-effect Sobol indices of the warped metric's GP mean f: for parameter k, the mean of
    (f(x) - f(x with k drawn again))^2 over random points x, scaled to sum to 1.

    Args:
        result: A search's result, with five or more scores.
        metric: By default the first objective.
    """
    space, model = _model(result, first_metric(result, metric))
    base, other = np.random.default_rng(0).random((2, SAMPLES, space.width))
    before = model.posterior.mean(space.from_unit(base))
    effects = np.zeros(space.width)
    for column in range(space.width):
        redrawn = np.where(np.arange(space.width) == column, other, base)
        effects[column] = np.mean((model.posterior.mean(space.from_unit(redrawn)) - before) ** 2)
    return {space.names[k]: float(effects[k] / (effects.sum() or 1)) for k in np.argsort(-effects)}


def plot_importance(result: Result, metric: str | None = None) -> go.Figure:
    """How much of the metric's variation each parameter accounts for.

    Args:
        result: A search's result.
        metric: By default the first objective.
    """
    shares = list(importances(result, metric).items())[:20][::-1]
    bars = {"x": [share for _, share in shares], "y": [label(name) for name, _ in shares]}
    trace = {"type": "bar", "orientation": "h", "marker": {"color": COLOURS["complete"]}, **bars}
    return figure([trace], xaxis=axis("share of variation") | {"tickformat": ".0%"}, yaxis={"type": "category"})


def plot_effects(result: Result, metric: str | None = None) -> go.Figure:
    """The model's typical metric as each parameter varies, averaged over the others.

    Args:
        result: A search's result.
        metric: By default the first objective.
    """
    metric = first_metric(result, metric)
    space, model = _model(result, metric)
    problem, names = result.problem, list(importances(result, metric))[:MAX_EFFECTS]
    sign = problem.objectives.get(metric) or (problem.constraints[metric].sign if metric in problem.constraints else 1)
    points = np.random.default_rng(0).random((SAMPLES // 4, space.width))
    traces, layout = [], {}
    for place, name in enumerate(names, 1):
        dimension = space.dimensions[name]
        is_choice = isinstance(dimension, Choice)
        grid: Array = np.arange(min(dimension.count, 2 * GRID)) if is_choice else np.linspace(0, 1, GRID)
        values = [dimension.decode(u) for u in grid.tolist()]
        means = [model.posterior.mean(space.from_unit(points, _holding(space, name, value))).mean() for value in values]
        trace = {"type": "scatter", "mode": "markers" if is_choice else "lines", "xaxis": f"x{place}"}
        trace |= {"yaxis": f"y{place}", "marker": {"color": COLOURS["complete"], "size": 10}}  # type: ignore[dict-item]
        x = [label(value) for value in values] if is_choice else values
        traces.append({**trace, "x": x, "y": (sign * model.warp.inverse(np.array(means))).tolist()})
        scale = {"type": "category" if is_choice else "linear", "nticks": 5}
        is_log = getattr(dimension, "log", False)
        layout[f"xaxis{place}"] = axis(name) | (log_scale(min(values), max(values)) if is_log else scale)
        layout[f"yaxis{place}"] = (axis(metric) if place % COLUMNS == 1 else {}) | {"matches": "y"}
    rows = -(-len(names) // COLUMNS)
    panels = {"rows": rows, "columns": min(COLUMNS, len(names)), "pattern": "independent", "ygap": 0.4}
    return figure(traces, grid=panels, showlegend=False, height=60 + 200 * rows, **layout)


def _holding(space: Space, name: str, value: object) -> dict[str, object]:
    """The value, with what it takes of its parents for it to be active."""
    held = {name: value}
    for parent, values in space.dimensions[name].when.items():
        held |= _holding(space, parent, values[0])
    return held
