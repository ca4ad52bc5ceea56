"""NASBOT's nine mutation operators."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from nas.graphs import layers, reshaping
from nas.graphs.architecture import FLAT, Architecture
from nas.graphs.draft import Draft, Operator, edited, pick, some
from nas.graphs.layers import Layer

_STEP_WEIGHTS = (0.5, 0.25, 0.125, 0.075, 0.05)  # of 1 to 5 steps
_RARELY = 0.05  # the published chance of a new pool or stride


def mutate(architecture: Architecture, rng: np.random.Generator, operator: str | None = None) -> Architecture:
    """A valid network near `architecture`; or that itself if there is none, as when every width is at its limit.

    Args:
        architecture: The parent, which is left as it is.
        rng: The source of randomness.
        operator: One of `nas.OPERATORS` or `nas.SHAPE_OPERATORS`, to apply once. By default one to five random ones
            of the former are applied.
    """
    named = _OPERATORS | reshaping.OPERATORS
    if operator is not None and operator not in named:
        raise ValueError(f"unknown operator {operator!r}; the operators are {', '.join(named)}")
    draw = random.Random(int(rng.integers(2**63)))  # scalar draws cost a tenth of NumPy's
    if operator:
        return edited(architecture, [named[operator]], draw)
    for _ in range(1 + draw.choices(range(len(_STEP_WEIGHTS)), _STEP_WEIGHTS)[0]):
        architecture = edited(architecture, _WEIGHTED_OPERATORS, draw)
    return architecture


def _resize(a: Architecture, draft: Draft, draw: random.Random, factor: float, en_masse: bool) -> None:
    sized = [u for u, units in enumerate(a.units) if units]
    if en_masse:
        # The published rule has no block for a network of three inner layers. There we take them all.
        blocks = [(i, parts) for parts in (2, 4, 8) if len(a) - 2 >= 2 * parts for i in range(parts)] or [(0, 1)]
        i, parts = draw.choice(blocks)
        chosen = some(sized[i * len(sized) // parts : (i + 1) * len(sized) // parts])
    else:
        chosen = [pick(draw, sized)]
    for u in chosen:
        draft.change(u, units=round(factor * (a.units[u] or 0)))


def _hops(order: Iterable[int], neighbours: Sequence[Sequence[int]]) -> list[int]:
    hops = [0] * len(neighbours)
    for u in order:
        if neighbours[u]:
            hops[u] = 1 + min([hops[v] for v in neighbours[u]])
    return hops


def _early_layer(a: Architecture, draw: random.Random, depth: list[int], first: int) -> int:
    """A layer from `first` on to branch from, more often one near the input."""
    options = [u for u in range(first, len(a) - 1) if a.labels[u] not in (*layers.DECISION, *layers.FCS)]
    return draw.choices(some(options), [(1 + depth[u]) ** -0.5 for u in options])[0]


def _dup_path(a: Architecture, draft: Draft, draw: random.Random) -> None:
    path = [_early_layer(a, draw, _hops(range(len(a)), a.parents), first=0)]
    while a.children[path[-1]] and (len(path) < 4 or draw.random() >= 0.2):
        path.append(draw.choice(a.children[path[-1]]))
    # The copy keeps layers that resize the image, follow ip or are decision layers, so that the branches can join.
    kept = [
        u
        for before, u in itertools.pairwise(path[:-1])
        if before == 0 or a.halvings[u] != a.halvings[before] or a.labels[u] in layers.DECISION or draw.random() < 0.5
    ]
    draft.connect(path[0], map(a.layer, kept or path[-2:-1]), path[-1])


def _skip(a: Architecture, draft: Draft, draw: random.Random) -> None:
    depth, height = _hops(range(len(a)), a.parents), _hops(range(len(a))[::-1], a.children)
    u = _early_layer(a, draw, depth, first=1)

    def pools_needed(v: int) -> int:
        return a.halvings[a.parents[v][0]] - a.halvings[u]

    ends = [v for v in range(len(a) - 1) if depth[v] >= depth[u] + 2 and height[v] <= height[u] - 2]
    if a.family == "cnn":
        ends = [v for v in ends if a.labels[v] not in layers.DECISION and pools_needed(v) >= 0]
    v = pick(draw, ends)
    draft.connect(u, [Layer("avg-pool")] * pools_needed(v), v)


_OTHER_KERNELS = {3: {5: 0.15, 7: 0.25}, 5: {3: 0.2, 7: 0.2}, 7: {3: 0.25, 5: 0.15}}


def _swap_label(a: Architecture, draft: Draft, draw: random.Random) -> None:
    u = pick(draw, [u for u, label in enumerate(a.labels) if label in layers.PUBLISHED and label != layers.FC])
    label, units, stride, _ = a.layer(u)
    if label in layers.MLP:
        draft.change(u, label=draw.choice(layers.SIGMOID if label in layers.RECTIFIER else layers.RECTIFIER))
    elif label in layers.POOL:
        draft.change(u, label=layers.POOL[label == layers.POOL[0]])
    else:
        own, other = ("res", "conv") if layers.is_residual(label) else ("conv", "res")
        odds = {f"{other}3": 0.25, f"{other}5": 0.25} | dict.fromkeys(layers.POOL, _RARELY)
        odds |= {f"{own}{size}": chance for size, chance in _OTHER_KERNELS[layers.kernel_size(label)].items()}
        label = draw.choices(list(odds), list(odds.values()))[0]
        if draw.random() < _RARELY:
            stride = 1 if stride == 2 else 2
        draft.layers[u] = Layer(label) if label in layers.POOL else Layer(label, units, stride)


def _widths_above(a: Architecture, u: int) -> dict[int, int]:
    """The nearest sized ancestors of `u`, and their units."""
    found: dict[int, int] = {}
    for p in a.parents[u]:
        units = a.units[p]
        found |= {p: units} if units else _widths_above(a, p)
    return found


def _wedge_layer(a: Architecture, draft: Draft, draw: random.Random) -> None:
    u, v = draw.choice([edge for edge in a.edges if edge[1] != len(a) - 1])
    widths = (
        [units for units in (a.units[u], a.units[v]) if units]
        or list(_widths_above(a, u).values())
        or [a.units[child] or 16 for child in a.children[0]]
    )
    width = round(sum(widths) / len(widths))
    if a.family == "mlp":
        layer = Layer(draw.choice(layers.RECTIFIER + layers.SIGMOID), width)
    elif a.halvings[u] == FLAT:
        layer = a.layer(u)
    elif u and draw.random() < _RARELY:
        layer = Layer(draw.choice(layers.POOL))
    else:
        layer = Layer(draw.choice(layers.CONV), width, 2 if draw.random() < _RARELY else 1)
    draft.edges.remove((u, v))
    draft.connect(u, [layer], v)


def _remove_layer(a: Architecture, draft: Draft, draw: random.Random) -> None:
    options = [
        u
        for u, label in enumerate(a.labels)
        if label in layers.PROCESSING and (label not in layers.FCS or a.labels[a.parents[u][0]] in layers.FCS)
    ]
    u = pick(draw, options)
    childless = [p for p in a.parents[u] if len(a.children[p]) == 1]
    orphans = [c for c in a.children[u] if len(a.parents[c]) == 1]
    draw.shuffle(childless)
    draw.shuffle(orphans)
    draft.edges.update(zip(childless, orphans))
    draft.edges.update([(p, draw.choice(a.children[u])) for p in childless[len(orphans) :]])
    draft.edges.update([(draw.choice(a.parents[u]), c) for c in orphans[len(childless) :]])
    if layers.halves(a.labels[u], a.strides[u]):
        for heirs in (a.children[u], a.parents[u]):
            if all(a.strides[v] == 1 for v in heirs):
                for v in heirs:
                    draft.change(v, stride=2)
                break
    draft.remove(u)


_OPERATORS: dict[str, Operator] = {
    "dec_single": partial(_resize, factor=7 / 8, en_masse=False),
    "dec_en_masse": partial(_resize, factor=7 / 8, en_masse=True),
    "inc_single": partial(_resize, factor=9 / 8, en_masse=False),
    "inc_en_masse": partial(_resize, factor=9 / 8, en_masse=True),
    "dup_path": _dup_path,
    "remove_layer": _remove_layer,
    "skip": _skip,
    "swap_label": _swap_label,
    "wedge_layer": _wedge_layer,
}
OPERATORS, SHAPE_OPERATORS = tuple(_OPERATORS), tuple(reshaping.OPERATORS)
_WEIGHTED_OPERATORS = [*_OPERATORS.values(), _dup_path, _skip, _swap_label]  # these three are drawn twice as often
