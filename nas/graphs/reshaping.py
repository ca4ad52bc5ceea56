"""Larger changes than NASBOT's: a stage's width, depth, strides, the kind of block, and cuts of a trained network."""

from __future__ import annotations

import random
from collections.abc import Container, Iterable, Sequence

from nas.graphs import layers
from nas.graphs.architecture import MIN_UNITS, Architecture, most_units
from nas.graphs.draft import Draft, Operator, pick
from nas.graphs.layers import Layer

LANES = 16  # floats in the widest vector registers; 24 channels take as long as 32


def friendly(width: float) -> int:
    """The nearest width that fills vector registers."""
    return max(LANES * round(width / LANES), LANES) if width > (MIN_UNITS + LANES) / 2 else MIN_UNITS


def _scale(draft: Draft, u: int, factor: float) -> None:
    label, units, _, inner = draft.layers[u]
    units, inner = (count and min(friendly(factor * count), most_units(label)) for count in (units, inner))
    draft.change(u, units=units, inner=inner)


def scaled(architecture: Architecture, factor: float) -> Architecture:
    """With every width multiplied, then rounded to a friendly one. Bins follow the data, so they only shrink."""
    draft = Draft(architecture)
    for u, label in enumerate(architecture.labels):
        _scale(draft, u, min(factor, 1) if label == layers.BINS else factor)
    return draft.finish()


def widened(architecture: Architecture, u: int) -> Architecture:
    """With the next friendly width in one plain layer. A block's width is tied to its shortcut's."""
    draft, (label, units, _, _) = Draft(architecture), architecture.layer(u)
    if units and label not in layers.BLOCKS:
        draft.change(u, units=min(LANES * (units // LANES + 1), most_units(label)))
    return draft.finish()


def _narrow(draft: Draft, blocks: Iterable[int], factor: float) -> None:
    """Inner units only, so that the channels along the shortcuts keep their meaning."""
    for u in blocks:
        if inner := draft.layers[u].inner:
            draft.change(u, inner=min(friendly(factor * inner), inner))


def narrowed(architecture: Architecture, factor: float) -> Architecture:
    draft = Draft(architecture)
    _narrow(draft, range(len(architecture)), factor)
    return draft.finish()


def at_side(architecture: Architecture, side: int, input_shape: Sequence[int]) -> Architecture:
    """With no resizing where that is the images' own side."""
    return at_resolution(architecture, None if side == max(input_shape[1:]) else side)


def at_resolution(architecture: Architecture, resolution: int | None) -> Architecture:
    draft = Draft(architecture)
    draft.resolution = resolution
    return draft.finish()


def truncated(architecture: Architecture, last: int) -> Architecture:
    """A chain without the hidden layers after `last`."""
    draft = Draft(architecture)
    for u in reversed(range(last + 1, architecture.decisions[0])):
        draft.bypass(u)
    return draft.finish()


def side_by_side(members: Sequence[Architecture]) -> Architecture:
    """One network that averages its members, which have one resolution. Their layers keep their order."""
    rows, edges, output = [Layer(layers.INPUT)], [], 1 + sum(len(member) - 2 for member in members)
    for member in members:
        numbers = [0, *range(len(rows), len(rows) + len(member) - 2), output]
        rows += map(member.layer, range(1, len(member) - 1))
        edges += [(numbers[u], numbers[v]) for u, v in member.edges]
    return Architecture.of([*rows, Layer(layers.OUTPUT)], edges, members[0].resolution)


def _among(a: Architecture, labels: Container[str]) -> list[int]:
    return [u for u, label in enumerate(a.labels) if label in labels]


def _stage_of(a: Architecture, u: int) -> list[int]:
    """The layers at the same image size. In an MLP each layer is a stage."""
    return [v for v in range(len(a)) if a.halvings[v] == a.halvings[u]] if a.family == "cnn" else [u]


def _scale_stage(a: Architecture, draft: Draft, draw: random.Random) -> None:
    factor = draw.choice([0.6, 1.6])
    for u in _stage_of(a, pick(draw, _among(a, layers.SIZED))):
        _scale(draft, u, factor)


def _repeat_layer(a: Architecture, draft: Draft, draw: random.Random) -> None:
    u = pick(draw, _among(a, layers.SIZED - {layers.BINS}))
    draft.append(u, a.layer(u)._replace(stride=a.strides[u] and 1))


def _move_stride(a: Architecture, draft: Draft, draw: random.Random) -> None:
    """A halving moves to a neighbouring layer, or changes between a pool and a stride."""
    u = pick(draw, [u for u in range(len(a)) if layers.halves(a.labels[u], a.strides[u])])
    near = [v for v in (*a.parents[u], *a.children[u]) if a.strides[v] == 1]
    if a.labels[u] not in layers.POOLS:
        draft.change(u, stride=1)
        if draw.random() < 0.5:
            draft.append(u, Layer("max-pool"))
        else:
            draft.change(pick(draw, near), stride=2)
    elif (v := pick(draw, near)) and draw.random() < 0.5:
        draft.layers[u], draft.layers[v] = a.layer(v), a.layer(u)
    else:
        draft.change(v, stride=2)
        draft.bypass(u)


def _toggle_stride(a: Architecture, draft: Draft, draw: random.Random) -> None:
    """One halving more or fewer."""
    u = pick(draw, _among(a, layers.STRIDED | layers.POOLS))
    if a.strides[u]:
        draft.change(u, stride=1 if a.strides[u] == 2 else 2)
    else:
        draft.bypass(u)


def _separate(a: Architecture, draft: Draft, draw: random.Random) -> None:
    """A convolution becomes a depthwise and a pointwise one, or the reverse."""
    u = pick(draw, _among(a, ("conv3", "conv5", *layers.DEPTHWISE)))
    label, units, stride, _ = a.layer(u)
    if units:
        draft.layers[u] = Layer(f"dw{layers.kernel_size(label)}", None, stride)
        draft.append(u, Layer(layers.POINTWISE, friendly(1.5 * units), 1))
    else:
        v = pick(draw, [v for v in a.children[u] if a.labels[v] == layers.POINTWISE])
        draft.layers[u] = Layer(f"conv{layers.kernel_size(label)}", friendly((a.units[v] or 0) / 1.5), stride)
        draft.bypass(v)


def _swap_block(a: Architecture, draft: Draft, draw: random.Random) -> None:
    u = pick(draw, [u for u in _among(a, layers.FILTERS) if 0 not in a.parents[u]])
    label = draw.choice([kind for kind in ("conv3", layers.BASIC, "inv3", "inv5") if kind != a.labels[u]])
    expansion = draw.choice([2, 4]) if label in layers.INVERTED else label == layers.BASIC
    draft.change(u, label=label, inner=expansion * (a.units[u] or 0) or None)


def _excite(a: Architecture, draft: Draft, draw: random.Random) -> None:
    u = pick(draw, [u for u in _among(a, layers.FILTERS) if "-se" not in a.labels[u]])
    if a.labels[u] in layers.INVERTED:
        draft.change(u, label=f"{a.labels[u][:4]}-se{a.labels[u][4:]}")
    else:
        draft.append(u, Layer(layers.EXCITE))


def _narrow_blocks(a: Architecture, draft: Draft, draw: random.Random) -> None:
    u = pick(draw, [u for u, inner in enumerate(a.inner) if inner])
    _narrow(draft, draw.choice([[u], _stage_of(a, u), range(len(a))]), draw.choice([0.5, 0.75]))


def _drop_block(a: Architecture, draft: Draft, draw: random.Random) -> None:
    """A block whose shortcut is the identity."""
    blocks = _among(a, layers.BLOCKS)
    draft.bypass(pick(draw, [u for u in blocks if a.strides[u] == 1 and a.units[u] == a.units[a.parents[u][0]]]))


def _truncate(a: Architecture, draft: Draft, draw: random.Random) -> None:
    """The last hidden layer."""
    draft.bypass(pick(draw, [p for u in a.decisions for p in a.parents[u]]))


OPERATORS: dict[str, Operator] = {
    "scale_stage": _scale_stage,
    "repeat_layer": _repeat_layer,
    "move_stride": _move_stride,
    "toggle_stride": _toggle_stride,
    "separate": _separate,
    "swap_block": _swap_block,
    "excite": _excite,
    "narrow_blocks": _narrow_blocks,
    "drop_block": _drop_block,
    "truncate": _truncate,
}
