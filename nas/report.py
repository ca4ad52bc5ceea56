"""Pictures of an architecture search, for `tuner report` and for notebooks. Each takes a result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import plotly.graph_objects as go

from nas.distance.costs import LabelCosts
from nas.distance.otmann import otmann_matrix
from nas.graphs.drawing import draw
from nas.graphs.graph import Graph
from nas.searching.result import FINAL_NOTE, SearchResult
from nas.spaces.domain import tag
from nas.spaces.params import PARENT, stored_graph
from tuner.report.figures import COLOURS, axis, figure, label, lines, marks
from tuner.report.page import Section
from tuner.report.plots import NothingToPlot, first_metric, plot_tradeoff
from tuner.study import Result, TrialResult
from tuner.study.summary import listed

MAX_MAPPED = 300  # the best networks; the map needs every distance among them
_MAP_NU = 0.5


def _ranked(result: Result) -> list[TrialResult]:
    """The trials that have a score: feasible and complete ones first, then by their score."""
    metric = first_metric(result, None)
    sign = result.problem.objectives.get(metric, 1)
    scored = [trial for trial in result.trials if trial.error is None and metric in trial.metrics]
    if not scored:
        raise NothingToPlot("no network has a score yet")
    return sorted(scored, key=lambda t: (t.feasible is False, t.state != "complete", sign * t.metrics[metric]))


def _graph(result: Result, trial: TrialResult) -> Graph:
    return stored_graph(result.problem.domain.dump(trial.params))


def _notes(trials: Sequence[TrialResult]) -> list[str]:
    return [label(f"trial {trial.number}: {listed(trial.metrics)}") for trial in trials]


def _points(result: Result, trials: list[TrialResult], places: np.ndarray) -> list[dict[str, Any]]:
    best = {trial.number for trial in result.pareto}
    kinds = np.array(["best" if t.number in best else "infeasible" if t.feasible is False else t.state for t in trials])
    chosen = {str(kind): np.flatnonzero(kinds == kind) for kind in COLOURS}
    return [
        marks(k, places[i, 0].tolist(), places[i, 1].tolist(), _notes([trials[j] for j in i]))
        for k, i in chosen.items()
    ]


def draw_networks(result: Result, count: int = 4) -> list[tuple[str, str]]:
    """The best `count` networks of `result`, each as a caption and an SVG drawing."""
    return [(f"Trial {t.number}: {listed(t.metrics)}", draw(_graph(result, t))) for t in _ranked(result)[:count]]


def plot_family_tree(result: Result) -> go.Figure:
    """A line joins each network to the tried one that it was bred from. Stopped trials show their last score."""
    trials, metric = _ranked(result), first_metric(result, None)
    places = np.array([(trial.number, trial.metrics[metric]) for trial in trials])
    place_of = {tag(_graph(result, t)): tuple(place) for t, place in zip(trials, places.tolist())}
    pairs = [(place_of.get(t.params.get(PARENT, "")), tuple(place)) for t, place in zip(trials, places.tolist())]
    descent = lines("stopped", [(parent, child) for parent, child in pairs if parent]) | {"name": "descent"}
    return figure(
        [descent, *_points(result, trials, places)], xaxis=axis("trial"), yaxis=axis(metric, places[:, 1].tolist())
    )


def plot_map(result: Result) -> go.Figure:
    """Networks laid out so that distance on the page approximates normalised OTMANN distance. Darker is better."""
    trials, metric = _ranked(result)[:MAX_MAPPED], first_metric(result, None)
    if len(trials) < 3:
        raise NothingToPlot("a map needs three networks")
    costs = result.problem.domain.describe()["costs"]
    graphs = [_graph(result, trial) for trial in trials]
    places = _scaled(otmann_matrix(graphs, None, [_MAP_NU], True, costs and LabelCosts.from_dict(costs))[0])
    marker = {
        "color": [trial.metrics[metric] for trial in trials],
        "colorscale": "Viridis",
        "reversescale": result.problem.objectives.get(metric, 1) < 0,
        "colorbar": {"title": {"text": label(metric)}},
        "size": [12 if trial.state == "complete" else 7 for trial in trials],
    }
    dots = marks("complete", places[:, 0].tolist(), places[:, 1].tolist(), _notes(trials), showlegend=False)
    return figure([dots | {"marker": marker}], yaxis={"scaleanchor": "x"})


def _scaled(distances: np.ndarray) -> np.ndarray:
    """Classical multidimensional scaling to two dimensions."""
    centring = np.eye(len(distances)) - 1 / len(distances)
    values, vectors = np.linalg.eigh(-0.5 * centring @ distances**2 @ centring)
    return vectors[:, :-3:-1] * np.sqrt(np.maximum(values[:-3:-1], 0))


def plot_latency(result: Result) -> go.Figure:
    """Validation loss against latency."""
    return plot_tradeoff(result, "latency_ms")


def sections(result: Result) -> list[Section]:
    found = []
    if result.notes.get(FINAL_NOTE) and (best := (searched := SearchResult(result)).best):
        text = " ".join([f"{listed(best.metrics)}.", *searched.remarks()])
        found.append(Section("The model", text, drawings=[("", draw(best.architecture))]))
    with suppress(NothingToPlot):
        found.append(
            Section("Networks", "The best, with the input at the top.", drawings=draw_networks(result), wide=True)
        )
    plots: dict[str, Callable[[Result], go.Figure]] = {"Family tree": plot_family_tree, "Map": plot_map}
    for title, plot in plots.items():
        with suppress(NothingToPlot):
            found.append(Section(title, plot.__doc__ or "", plot(result)))
    return found
