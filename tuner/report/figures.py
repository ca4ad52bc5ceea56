"""The look that all plots share."""

from __future__ import annotations

import html
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go

from tuner.space.dimensions import is_number

MAX_MARKS = 2_000  # of one kind in one plot: more are slow to draw and add nothing to see
MAX_TICKS = 6
COLOURS = {
    "complete": "#1f6fb2",
    "stopped": "#9aa5b1",
    "failed": "#c8372d",
    "rejected": "#e09f3e",
    "infeasible": "#e09f3e",
    "outdated": "#c9b79c",
    "running": "#7b5ea7",
    "best": "#1a9850",
}
_AXIS = {"gridcolor": "#eceff3", "zeroline": False, "automargin": True, "tickformat": "~g"}
_TEMPLATE = {"layout": {"xaxis": _AXIS, "yaxis": _AXIS, "plot_bgcolor": "white", "hovermode": "closest"}}


def label(text: object) -> str:
    """Plotly reads tags in its labels, so users' text is escaped."""
    return html.escape(str(text), quote=False).replace("%{", "%\N{ZERO WIDTH SPACE}{")


def thinned[T](items: Sequence[T], most: int = MAX_MARKS) -> Sequence[T]:
    return items[:: -(-len(items) // most) or 1]


def axis(title: object, values: Sequence[Any] = ()) -> dict[str, Any]:
    """Logarithmic for positive values that span a wide range."""
    numbers = np.array([value for value in values if is_number(value)], float)
    wide = len(numbers) > 1 and numbers.min() > 0 and numbers.max() > 20 * numbers.min()
    return {"title": {"text": label(title)}} | (log_scale(numbers.min(), numbers.max()) if wide else {})


def log_scale(low: float, high: float) -> dict[str, Any]:
    """With few, round ticks: Plotly would label every digit of every decade."""
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for digits in (range(1, 10), (1, 2, 5), (1, 3), (1,)):
        ticks = [tick for power in decades for digit in digits if low <= (tick := float(f"{digit}e{power}")) <= high]
        if len(ticks) <= MAX_TICKS:
            break
    shown = thinned(ticks, MAX_TICKS) if len(ticks) > 1 else [low, high]
    return {"type": "log", "tickvals": shown, "ticktext": [f"{tick:.6g}" for tick in shown]}


def marks(kind: str, x: Sequence[Any], y: Sequence[Any], notes: Sequence[str], **more: Any) -> dict[str, Any]:
    marker = {"color": COLOURS[kind], "size": 10 if kind == "best" else 6, "opacity": 1 if kind == "best" else 0.7}
    shown = {"x": thinned(x), "y": thinned(y), "hovertext": thinned(notes)}
    return {"type": "scatter", "mode": "markers", "name": kind, "marker": marker, **shown, **more}


def lines(kind: str, paths: Sequence[Sequence[tuple[Any, Any]]], width: float = 1.0, **more: Any) -> dict[str, Any]:
    """Many paths as one trace, which draws far faster than a trace each."""
    x, y = zip(*(point for path in paths for point in [*path, (None, None)])) if paths else ((), ())
    line = {"color": COLOURS[kind], "width": width}
    return {"type": "scatter", "mode": "lines", "name": kind, "x": x, "y": y, "line": line, **more}


def figure(traces: Sequence[dict[str, Any]], **layout: Any) -> go.Figure:
    common = {
        "template": _TEMPLATE,
        "height": 380,
        "margin": {"l": 10, "r": 10, "t": 30, "b": 10},
        "legend": {"orientation": "h", "y": 1.02, "yanchor": "bottom"},
    }
    return go.Figure([trace for trace in traces if len(trace["x"])], common | layout)
