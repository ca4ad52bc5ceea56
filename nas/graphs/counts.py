"""Tensor sizes, parameters and FLOPs of a network, worked out without building it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nas.graphs import layers
from nas.graphs.architecture import FLAT, Architecture
from nas.graphs.layers import Layer


class Size(NamedTuple):
    """A layer's channels (or features) in and out, and the pixels of its output (1 for a vector)."""

    incoming: int
    outgoing: int
    pixels: int


class Step(NamedTuple):
    """One linear map within a layer. `fan_in` values go into each output, at each of `pixels`."""

    kind: str  # "full", "depthwise" or "dense"
    fan_in: int
    outgoing: int
    pixels: int
    offsets: int  # biases and batch-norm parameters, for each output

    @property
    def weights(self) -> int:
        return self.fan_in * self.outgoing


def resized(input_shape: Sequence[int], resolution: int | None) -> tuple[int, ...]:
    channels, *sides = input_shape
    return channels, *(max(round(side * resolution / max(sides)), 1) if resolution else side for side in sides)


def layer_sizes(architecture: Architecture, input_shape: Sequence[int], outputs: int) -> list[Size]:
    if min((outputs, *input_shape)) < 1 or not len(input_shape):
        raise ValueError(f"input_shape and outputs must be positive, got {tuple(input_shape)} and {outputs}")
    if architecture.family == "mlp":
        width, sides = math.prod(input_shape), []
    elif len(input_shape) == 3:
        width, *sides = resized(input_shape, architecture.resolution)
    else:
        raise ValueError(f"a CNN needs input_shape=(channels, height, width), got {tuple(input_shape)}")
    sizes = [Size(width, width, math.prod(sides))]
    for u in range(1, len(architecture)):
        label, units, halvings = architecture.labels[u], architecture.units[u], architecture.halvings[u]
        incoming = sum([sizes[p].outgoing for p in architecture.parents[u]])
        outgoing = units or (incoming if label in layers.PROCESSING else outputs)
        outgoing += outgoing if label == "crelu" else incoming if label == layers.BINS else 0
        pixels = 1 if halvings == FLAT else math.prod([-(-side // 2**halvings) for side in sides])
        sizes.append(Size(incoming, outgoing, pixels))
    return sizes


def count_parameters(architecture: Architecture, input_shape: Sequence[int], outputs: int) -> int:
    """The number of trainable values in a network, without building it.

    Args:
        architecture: The network.
        input_shape: (channels, height, width), or (features,) for an MLP.
        outputs: The number of classes or targets.
    """
    return sum(step.weights + step.offsets * step.outgoing for step in steps(architecture, input_shape, outputs))


def count_flops(architecture: Architecture, input_shape: Sequence[int], outputs: int) -> int:
    """FLOPs of the convolutions and dense layers for one example, at two to a multiply-add as torch counts them.

    Args:
        architecture: The network.
        input_shape: (channels, height, width), or (features,) for an MLP.
        outputs: The number of classes or targets.
    """
    return sum(2 * step.weights * step.pixels for step in steps(architecture, input_shape, outputs))


def steps(architecture: Architecture, input_shape: Sequence[int], outputs: int) -> Iterator[Step]:
    sizes = layer_sizes(architecture, input_shape, outputs)
    for u in range(1, len(architecture) - 1):
        yield from _steps_of(architecture.layer(u), sizes[u], sizes[architecture.parents[u][0]].pixels)


def _steps_of(layer: Layer, size: Size, pixels_before: int) -> Iterator[Step]:
    (label, units, stride, inner), (incoming, outgoing, pixels) = layer, size
    area, middle = layers.kernel_size(label) ** 2 if stride else 0, inner or incoming
    if label in layers.BLOCKS:
        if label == layers.BASIC:
            yield Step("full", area * incoming, middle, pixels, 2)
        elif inner:
            yield Step("full", incoming, inner, pixels_before, 2)
        if label == layers.BOTTLENECK:
            yield Step("full", area * middle, middle, pixels, 2)
        if label in layers.INVERTED:
            yield Step("depthwise", area, middle, pixels, 2)
            yield from _excitation(middle) if "-se" in label else ()
        elif stride == 2 or incoming != outgoing:
            yield Step("full", incoming, outgoing, pixels, 2)
        yield Step("full", (area if label == layers.BASIC else 1) * middle, outgoing, pixels, 2)
    elif label in layers.FILTERS:
        yield Step("full", area * incoming, outgoing, pixels, 2)
        if layers.is_residual(label):
            yield Step("full", area * outgoing, outgoing, pixels, 2)
            if incoming > outgoing:
                yield Step("full", incoming, outgoing, pixels, 0)
    elif label in layers.DEPTHWISE:
        yield Step("depthwise", area, outgoing, pixels, 2)
    elif label == layers.EXCITE:
        yield from _excitation(incoming)
    elif label == layers.BINS:
        yield Step("dense", 0, outgoing, 1, 1)
    elif label not in layers.POOLS:
        yield Step("dense", incoming, units or outgoing, 1, 1)


def _excitation(channels: int) -> tuple[Step, Step]:
    hidden = layers.squeezed(channels)
    return Step("dense", channels, hidden, 1, 1), Step("dense", hidden, channels, 1, 1)
