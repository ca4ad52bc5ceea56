"""Plots of what a search did."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import plotly.graph_objects as go

from tuner.history.pareto import nondominated
from tuner.report.figures import COLOURS, axis, figure, label, lines, marks, thinned
from tuner.space.dimensions import is_number
from tuner.study import Result, TrialResult

MAX_CURVES, MAX_CURVE_POINTS = 300, 200
MAX_BARS = 3_000  # in the timeline; the latest are shown


class NothingToPlot(ValueError):
    """The problem has no such aspect, or no results yet."""


def first_metric(result: Result, metric: str | None) -> str:
    if metric is not None and metric not in result.problem.task_of:
        raise ValueError(f"there is no metric {metric!r}; there are {', '.join(result.problem.task_of)}")
    return metric or result.problem.metrics[0]


def _kind(trial: TrialResult) -> str:
    return "infeasible" if trial.feasible is False and trial.error is None else trial.state


def _scatter(
    trials: Sequence[TrialResult], x: Callable[[TrialResult], Any], y: Callable[[TrialResult], Any]
) -> list[dict[str, Any]]:
    groups = defaultdict(list)
    for trial in trials:
        if is_number(x(trial)) and is_number(y(trial)):
            groups[_kind(trial)].append(trial)
    if not groups:
        raise NothingToPlot("no trial has these values yet")
    return [
        marks(kind, list(map(x, group)), list(map(y, group)), [f"trial {trial.number}" for trial in group])
        for kind, group in sorted(groups.items(), reverse=True)
    ]


def _all(traces: Sequence[dict[str, Any]], coordinate: str) -> list[Any]:
    return [value for trace in traces for value in trace[coordinate]]


def plot_progress(result: Result, metric: str | None = None) -> go.Figure:
    """Scores against the cost spent, and the best feasible, complete one.

    Args:
        result: A search's result.
        metric: By default the first objective.
    """
    metric, history = first_metric(result, metric), result.history
    jobs = [*history.outdated, *history.finished]
    costs = [evaluation.cost or 0.0 for evaluation in jobs]
    spent = dict(zip((e.setting for e in jobs), accumulate(costs if any(costs) else [1] * len(costs))))
    traces = _scatter(result.trials, lambda trial: spent[trial.number], lambda trial: trial.metrics.get(metric))
    if sign := result.problem.objectives.get(metric):
        counted = (t for t in result.trials if is_number(history.scores.array[t.number, 0]))
        path: list[tuple[float, float]] = []
        for when, value in sorted((spent[trial.number], trial.metrics[metric]) for trial in counted):
            if not path or sign * value < sign * path[-1][1]:
                path += [(when, path[-1][1]), (when, value)] if path else [(when, value)]
        traces.append(lines("best", [[*path, (max(spent.values()), path[-1][1])]] if path else [], width=2.5))
    return figure(traces, xaxis=axis("cost" if any(costs) else "jobs"), yaxis=axis(metric, _all(traces, "y")))


def plot_curves(result: Result, metric: str | None = None) -> go.Figure:
    """Learning curves, with a dot where each ended.

    Args:
        result: A search's result.
        metric: By default the first objective.
    """
    metric, paths = first_metric(result, metric), defaultdict(list)
    curved = [trial for trial in result.trials if trial.curve]
    for trial in [*thinned(curved, MAX_CURVES), *result.pareto[:1]]:
        if path := [(step, metrics[metric]) for step, metrics in trial.curve if is_number(metrics.get(metric))]:
            kind = "best" if trial is result.best else _kind(trial)
            paths[kind].append((trial.number, [*thinned(path[:-1], MAX_CURVE_POINTS), path[-1]]))
    for job in result.running:
        if path := [(step, metrics[metric]) for step, metrics in job.curve if is_number(metrics.get(metric))]:
            paths["running"].append((job.setting, [*thinned(path[:-1], MAX_CURVE_POINTS), path[-1]]))
    if not paths:
        raise NothingToPlot(f"no trial has reported {metric} along a resumable axis")
    traces = []
    for kind, runs in sorted(paths.items(), reverse=True):
        x, y = zip(*(path[-1] for _, path in runs))
        traces.append(
            lines(kind, [path for _, path in runs], 2.5 if kind in ("best", "running") else 1, legendgroup=kind)
        )
        traces.append(marks(kind, x, y, [f"trial {n}" for n, _ in runs], legendgroup=kind, showlegend=False))
    return figure(traces, xaxis=axis(result.problem.resumable), yaxis=axis(metric, _all(traces, "y")))


def plot_fidelities(result: Result) -> go.Figure:
    """How many trials ended at each fidelity."""
    counts = Counter((tuple(trial.fidelity.items()), trial.state) for trial in result.trials if trial.fidelity)
    if not counts:
        raise NothingToPlot("no trial has a fidelity")
    order = thinned(sorted({levels for levels, _ in counts}, reverse=True), 40)[::-1]
    names = [label(", ".join(f"{name}={level:g}" for name, level in levels)) for levels in order]
    traces = [
        {"type": "bar", "orientation": "h", "name": state, "y": names, "marker": {"color": COLOURS[state]}}
        | {"x": [counts[levels, state] for levels in order]}
        for state in sorted({state for _, state in counts})
    ]
    return figure(traces, barmode="stack", xaxis=axis("trials"), yaxis={"type": "category"})


def plot_tradeoff(result: Result, x: str | None = None, y: str | None = None) -> go.Figure:
    """Two metrics, their limits, and the front of feasible, complete trials.

    Args:
        result: A search's result.
        x: The metric across; by default the first that is not `y`.
        y: The metric upward; by default the first objective.
    """
    problem, y = result.problem, first_metric(result, y)
    x = first_metric(result, x) if x else next((name for name in problem.metrics if name != y), None)
    if x is None:
        raise NothingToPlot("the problem has one metric only")
    traces = _scatter(result.trials, lambda trial: trial.metrics.get(x), lambda trial: trial.metrics.get(y))
    signs = {name: limit.sign for name, limit in problem.constraints.items()} | problem.objectives
    full = [t for t in result.trials if t.state == "complete" and t.feasible and {x, y} <= t.metrics.keys()]
    if full and {x, y} <= signs.keys():
        scores = np.array([(signs[x] * trial.metrics[x], signs[y] * trial.metrics[y]) for trial in full])
        front = [full[index] for index in nondominated(scores)]
        across, up = [[trial.metrics[name] for trial in front] for name in (x, y)]
        notes, line = [f"trial {trial.number}" for trial in front], {"color": COLOURS["best"], "shape": "hv"}
        traces.append(
            marks("best", across, up, notes) | {"name": "Pareto front", "mode": "lines+markers", "line": line}
        )
    values = {x: _all(traces, "x"), y: _all(traces, "y")}
    for name, other in ((x, y), (y, x)):
        if limit := problem.constraints.get(name):
            ends = [(limit.value, end(values[other]))[:: 1 if name == x else -1] for end in (min, max)]
            traces.append(lines("failed", [ends], 1.5, name=label(f"{name} {limit}")))  # type: ignore[list-item]
    return figure(traces, xaxis=axis(x, values[x]), yaxis=axis(y, values[y]))


def plot_timeline(result: Result) -> go.Figure:
    """What each worker did when."""
    jobs = [e for e in result.history.finished if "worker" in e.info and e.ended][-MAX_BARS:]
    if not jobs:
        raise NothingToPlot("no job was run by a worker")
    origin, groups = min(e.began for e in jobs), defaultdict(list)
    for e in jobs:
        complete = e.levels == result.problem.top
        kind = (
            "stopped"
            if e.stopped_itself
            else "failed"
            if e.error
            else "rejected"
            if e.task != result.problem.main
            else None
        )
        groups[kind or ("complete" if complete else "stopped")].append(e)
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "name": "measuring" if kind == "rejected" else kind,
            "base": [round(e.began - origin, 5) for e in group],
            "x": [round((e.ended or e.began) - e.began, 5) for e in group],
            "y": [label(e.info["worker"]) for e in group],
            "hovertext": [f"trial {e.setting}" for e in group],
            "marker": {"color": COLOURS[kind], "line": {"width": 0.5 * (len(jobs) < 500), "color": "white"}},
        }
        for kind, group in groups.items()
    ]
    workers = {"type": "category", "categoryorder": "category descending"}
    return figure(traces, barmode="overlay", xaxis=axis("seconds"), yaxis=workers)
