"""Plots of a result, and the page that gathers them. Each plot takes a `Result` and returns a Plotly figure."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tuner.report.effects import importances, plot_effects, plot_importance
    from tuner.report.page import write_html
    from tuner.report.parallel import plot_parallel
    from tuner.report.plots import plot_curves, plot_fidelities, plot_progress, plot_timeline, plot_tradeoff

__all__ = [
    "importances",
    "plot_curves",
    "plot_effects",
    "plot_fidelities",
    "plot_importance",
    "plot_parallel",
    "plot_progress",
    "plot_timeline",
    "plot_tradeoff",
    "write_html",
]


def __getattr__(name: str) -> Any:
    """Plotly loads on first use, which an export never makes."""
    for module in ("plots", "parallel", "effects", "page") if name in __all__ else ():
        if found := getattr(import_module(f"{__name__}.{module}"), name, None):
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
