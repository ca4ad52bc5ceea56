"""Starting a network from the weights of a similar, trained one."""

from __future__ import annotations

import itertools

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn

from nas.graphs import layers
from nas.graphs.architecture import Architecture
from nas.graphs.counts import layer_sizes
from nas.models.network import Network

Segment = tuple[int, int, int]  # a run of a layer's input channels: the layer that made them, their start and count
Channels = list[tuple[slice, slice]]  # the parent's, and the child's that continue them
_READERS = {"map", "project", "first.map", "project.map"}  # the parts of a block that read the layer's input


def inherit(parent: Network, child: Network, same_outputs: bool = True) -> float:
    """Copy what fits of `parent`'s weights into `child`. Returns the share of the child's parameters that were copied.

    Inputs that a matched layer did not have before start with zero weight, so a wider layer, a skip or a parallel
    path leaves the function as it was. A narrower layer keeps its first channels. Layers without a match keep their
    fresh weights, and so do the decision layers if the outputs differ in number, or `same_outputs` is False.
    """
    family = child.architecture.family
    if parent.architecture.family != family or (family == "mlp" and parent.input_shape != child.input_shape):
        raise ValueError(f"a network for inputs of shape {child.input_shape} can't inherit from {parent.input_shape}")
    match = match_layers(parent.architecture, child.architecture)
    old_inputs, new_inputs = _input_segments(parent), _input_segments(child)
    fresh = () if same_outputs and parent.outputs == child.outputs else child.architecture.decisions
    other_colours = parent.input_shape[0] != child.input_shape[0] and family == "cnn"
    copied = 0
    with torch.no_grad():
        for v, u in match.items():
            if v and v not in fresh:
                channels = _paired_channels(old_inputs[u], new_inputs[v], match)
                recolours = other_colours and child.architecture.parents[v] == (0,)
                copied += _copy_block(parent.blocks[u], child.blocks[v], None if recolours else channels)
    return copied / sum(p.numel() for p in child.parameters())


def _kind(architecture: Architecture, u: int) -> object:
    """Equal for layers whose weights have the same meaning."""
    label, units, _, inner = architecture.layer(u)
    if label in layers.INVERTED:
        return "inverted", bool(inner)
    if label in (layers.BASIC, layers.BOTTLENECK, layers.EXCITE):
        return label
    if label == layers.BINS:
        return label, units
    return label in layers.FILTERS, label in layers.DEPTHWISE, label in layers.DECISION


def match_layers(parent: Architecture, child: Architecture) -> dict[int, int]:
    """For the child's input and weighted layers, the parent's layer that each continues, where there is one."""
    weightless = layers.POOLS | {layers.INPUT, layers.OUTPUT}
    old, new = ([u for u, label in enumerate(a.labels) if label not in weightless] for a in (parent, child))

    def likeness(u: int, v: int) -> float:
        if _kind(parent, u) != _kind(child, v):
            return 0.0
        before = parent.units[parent.parents[u][0]] == child.units[child.parents[v][0]]
        # Inner units count for little, since they are what a cut narrows.
        same = [a == b for a, b in zip(parent.layer(u), child.layer(v))]
        return 1.0 + sum(same[:3]) + 0.2 * same[3] + 0.5 * before * bool(parent.inner[u])

    own = np.zeros((len(parent), len(child)))
    own[np.ix_(old, new)] = [[likeness(u, v) for v in new] for u in old]
    # A pair scores the best alignment of two input-to-output paths through it, so like layers keep their order.
    above = _alignments(own, parent.parents, child.parents, reverse=False)
    below = _alignments(own, parent.children, child.children, reverse=True)
    # Among equal paths, as after dup_path, originals are numbered before their copies.
    nearness = 1 - np.abs(np.subtract.outer(np.arange(len(parent)), np.arange(len(child)))) / (len(parent) + len(child))
    score = (own > 0) * (above + below + own + 0.1 * nearness)
    return {0: 0} | {int(v): int(u) for u, v in zip(*linear_sum_assignment(score, maximize=True)) if own[u, v]}


def _alignments(
    own: np.ndarray, old_links: tuple[tuple[int, ...], ...], new_links: tuple[tuple[int, ...], ...], reverse: bool
) -> np.ndarray:
    """The best total likeness of two paths that lead up to each pair of layers, the pair itself left out."""
    before, including = np.zeros_like(own).tolist(), np.zeros_like(own).tolist()
    for u, v in itertools.product(*(range(size)[:: -1 if reverse else 1] for size in own.shape)):
        before[u][v] = max([including[p][q] for p in old_links[u] for q in new_links[v]], default=0.0)
        skipping = [including[p][v] for p in old_links[u]] + [including[u][q] for q in new_links[v]]
        including[u][v] = max([before[u][v] + own[u, v], *skipping])
    return np.array(before)


def _input_segments(network: Network) -> list[list[Segment]]:
    a = network.architecture
    sizes = layer_sizes(a, network.input_shape, network.outputs)
    made: list[list[tuple[int, int]]] = []
    segments = []
    for u, label in enumerate(a.labels):
        runs = [run for p in a.parents[u] for run in made[p]]
        starts = itertools.accumulate((count for _, count in runs), initial=0)
        segments.append([(maker, start, count) for (maker, count), start in zip(runs, starts)])
        halves = 2 if label == "crelu" else 1
        made.append(runs if label in layers.POOLS else [(u, sizes[u].outgoing // halves)] * halves)
    return segments


def _paired_channels(old: list[Segment], new: list[Segment], match: dict[int, int]) -> Channels:
    """Pair input runs that come from matched layers. Then pair what is left, as around a removed or wedged layer."""
    unused, unpaired, pairs = list(old), [], []
    for segment in new:
        source = next((other for other in unused if other[0] == match.get(segment[0])), None)
        if source:
            unused.remove(source)
            pairs.append((source, segment))
        else:
            unpaired.append(segment)
    return [
        (slice(a, a + min(m, n)), slice(b, b + min(m, n))) for (_, a, m), (_, b, n) in [*pairs, *zip(unused, unpaired)]
    ]


def _copy_block(old: nn.Module, new: nn.Module, channels: Channels | None) -> int:
    """`channels` is None for a first layer whose images have another number of colours."""
    sources, parameters, copied = old.state_dict(), dict(new.named_parameters()), 0
    for name, target in new.state_dict().items():
        if (source := sources.get(name)) is None or not target.dim():
            continue
        if target.dim() == 1:
            count = target[: len(source)].copy_(source[: len(target)]).numel()
        elif name.removesuffix(".weight") in _READERS and channels is not None:
            count = _copy_weight(source, target, channels)
        else:
            if name.removesuffix(".weight") in _READERS:  # the same response to a grey image
                source = (source.sum(dim=1, keepdim=True) / target.shape[1]).expand(-1, target.shape[1], -1, -1)
            shared = slice(min(source.shape[1], target.shape[1]))
            count = _copy_weight(source, target, [(shared, shared)])
        copied += count * (name in parameters)
    return copied


def _copy_weight(old: Tensor, new: Tensor, channels: Channels) -> int:
    """Kernels of different sizes share their centres."""
    old, new = old[: len(new)], new[: len(old)].zero_()
    if old.dim() == 4:
        side = min(old.shape[2], new.shape[2])
        old, new = (
            w.narrow(2, (w.shape[2] - side) // 2, side).narrow(3, (w.shape[3] - side) // 2, side) for w in (old, new)
        )
    return sum(new[:, target].copy_(old[:, source]).numel() for source, target in channels)
