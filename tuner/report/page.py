"""One HTML page that needs no network."""

from __future__ import annotations

import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import jinja2
import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from tuner.report import effects, parallel, plots
from tuner.report.export import table
from tuner.report.output import check_output
from tuner.study import Result
from tuner.study.summary import cause

MAX_CAUSES = 20
_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("tuner.report", "."), autoescape=True)


@dataclass(frozen=True)
class Section:
    """A package adds sections for its own kind of domain with an entry point in the group "tuner.report".

    The entry point has the kind's name, and takes a result.
    """

    title: str
    text: str
    figure: go.Figure | None = None
    drawings: list[tuple[str, str]] = field(default_factory=list)  # caption and SVG; shown as inert images
    wide: bool = False


Plots = list[tuple[str, Callable[..., go.Figure], list[Any]]]  # a title, a plot, and the metrics to draw it for


def _objectives(result: Result) -> list[str]:
    return list(result.problem.objectives or result.problem.observe)


def _plain_sections(result: Result) -> Iterator[Section]:
    objectives = _objectives(result)
    each: Plots = [
        ("Progress", plots.plot_progress, objectives),
        ("Learning curves", plots.plot_curves, objectives),
        ("Fidelities", plots.plot_fidelities, [None]),
        ("Trade-off", plots.plot_tradeoff, result.problem.metrics[1:4]),
        ("Workers", plots.plot_timeline, [None]),
        ("Parallel coordinates", parallel.plot_parallel, objectives),
    ]
    return _drawn(result, each)


def modelled_sections(result: Result) -> Iterator[Section]:
    """Those that take long."""
    objectives = _objectives(result)
    yield from _drawn(result, [("Importance", effects.plot_importance, objectives)])
    yield from _drawn(result, [("Effects", effects.plot_effects, objectives)])
    for entry in entry_points(group="tuner.report", name=result.problem.domain.describe()["kind"]):
        yield from entry.load()(result)


def _drawn(result: Result, each: Plots) -> Iterator[Section]:
    for title, plot, metrics in each:
        for metric in metrics:
            with suppress(plots.NothingToPlot):
                drawn = plot(result, metric) if metric else plot(result)
                heading, text = f"{title}: {metric}" if len(metrics) > 1 else title, plot.__doc__ or ""
                is_wide = plot in (effects.plot_effects, parallel.plot_parallel)
                yield Section(heading, text.partition("\n")[0], drawn, wide=is_wide)


def _failures(result: Result) -> list[dict[str, Any]]:
    """Grouped by cause, with numbers left out so that "tried to allocate 3 GiB" and "5 GiB" fall together."""
    groups = defaultdict(list)
    for trial in result.trials + result.rejected:
        if trial.error is not None:
            groups[re.sub(r"\d[\d.]*", "#", cause(trial.error) or "")].append(trial)
    return [
        {"cause": cause(trials[0].error), "count": len(trials), "error": trials[0].error}
        | {"numbers": ", ".join(str(trial.number) for trial in trials[:20])}
        for trials in sorted(groups.values(), key=len, reverse=True)[:MAX_CAUSES]
    ]


def is_report(path: Path) -> bool:
    """Whether `write_html` wrote this file, going by its title."""
    with path.open("rb") as file:
        return b" - posterior-tuner</title>" in file.read(4096)


def write_html(result: Result, path: str | os.PathLike[str]) -> None:
    """Write the report of `result` to `path`, as one HTML file. It names the store's folder, but not the path to it."""
    check_output(path, result)
    Path(path).write_text(render(result, list(modelled_sections(result))), "utf-8", "backslashreplace")


def render(result: Result, modelled: list[Section], version: str | None = None) -> str:
    """With a `version`, the page is a server's, which it asks for a newer one."""
    header, rows = table(result)
    return _TEMPLATES.get_template("page.html").render(
        title=result.store.name if result.store else "Search",
        summary=result.summary(),
        running=sorted({job.setting for job in result.running}),
        sections=sorted([*_plain_sections(result), *modelled], key=lambda section: section.wide),
        failures=_failures(result),
        header=header,
        rows=[[None if cell != cell or cell in (math.inf, -math.inf) else cell for cell in row] for row in rows],
        version=version,
        plotly=None if version else get_plotlyjs(),
    )
