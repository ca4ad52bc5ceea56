"""A graph as an SVG picture, with the input at the top."""

from __future__ import annotations

import itertools
import re
from xml.sax.saxutils import escape

from nas.graphs import layers
from nas.graphs.architecture import Architecture
from nas.graphs.graph import Graph

_HEIGHT, _ROW, _GAP, _CHARACTER = 26, 50, 18, 7.3  # in pixels; a character of the 12 px monospace font
_FILLS = {
    **dict.fromkeys([*layers.STRIDED, *layers.RECTIFIER], "#dbeafe"),
    **dict.fromkeys([*layers.POOLS, *layers.SIGMOID], "#dcfce7"),
    **dict.fromkeys(layers.DECISION, "#fce7f3"),
    **dict.fromkeys([*layers.FCS, layers.EXCITE, layers.BINS], "#fef3c7"),
}
_NOT_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


def draw(graph: Graph) -> str:
    """A `Graph` or an `Architecture` as a standalone SVG document, which can also be placed in a page as it is."""
    texts = list(map(graph.describe, range(len(graph))) if isinstance(graph, Architecture) else graph.labels)
    box = round(_CHARACTER * max(map(len, texts))) + 16
    rows, routes = _layout(graph)
    width, height = max(map(len, rows)) * (box + _GAP), len(rows) * _ROW
    centres = {
        slot: (width / 2 + (i - (len(row) - 1) / 2) * (box + _GAP), (level + 0.5) * _ROW)
        for level, row in enumerate(rows)
        for i, slot in enumerate(row)
    }
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" height="{height}" '
        'role="img" font-family="monospace" font-size="12" text-anchor="middle">'
        f"<title>A network of {len(graph)} layers</title>"
    ]
    for route in routes:
        steps = []
        for (x0, y0), (x1, y1) in itertools.pairwise(centres[slot] for slot in route):
            middle = (y0 + y1) / 2
            steps.append(
                f"M{x0:g} {y0:g}v{_HEIGHT / 2:g}C{x0:g} {middle:g} {x1:g} {middle:g} {x1:g} {y1 - _HEIGHT / 2:g}V{y1:g}"
            )
        parts.append(f'<path d="{"".join(steps)}" fill="none" stroke="#64748b"/>')
    for u, text in enumerate(texts):
        x, y = centres[u]
        parts.append(
            f'<rect x="{x - box / 2:g}" y="{y - _HEIGHT / 2:g}" width="{box}" height="{_HEIGHT}" rx="5" '
            f'fill="{_FILLS.get(graph.labels[u], "#f1f5f9")}" stroke="#64748b"/>'
            f'<text x="{x:g}" y="{y + 4:g}" fill="#0f172a">{escape(_NOT_XML.sub(" ", text))}</text>'
        )
    return "".join(parts) + "</svg>"


def _layout(graph: Graph) -> tuple[list[list[int]], list[list[int]]]:
    """Rows of slots, and the slots along each edge. A long edge gets a slot in each row, so it crosses no box."""
    levels: list[int] = []
    for parents in graph.parents:
        levels.append(max([levels[p] + 1 for p in parents], default=0))
    routes = []
    for u, v in graph.edges:
        first = len(levels)
        levels += range(levels[u] + 1, levels[v])
        routes.append([u, *range(first, len(levels)), v])
    above: list[list[int]] = [[] for _ in levels]
    for route in routes:
        for upper, lower in itertools.pairwise(route):
            above[lower].append(upper)
    rows: list[list[int]] = [[] for _ in range(max(levels) + 1)]
    for slot, level in enumerate(levels):
        rows[level].append(slot)
    for upper_row, row in itertools.pairwise(rows):
        row.sort(key=lambda slot: sum(map(upper_row.index, above[slot])) / len(above[slot]))
    return rows, routes
