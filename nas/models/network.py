"""From an architecture to a torch module."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from nas.graphs import layers
from nas.graphs.architecture import Architecture
from nas.graphs.counts import Size, layer_sizes, resized
from nas.models.blocks import Bins, Convolution, Dense, InvertedResidual, Residual, ResNetBlock, SqueezeExcite
from nas.models.predictor import average

_LEAST_DROPPED = 96  # values; dropout only harms a narrower layer, which has none to spare
_ACTIVATIONS = {"crelu": "CReLU", "leaky-relu": "LeakyReLU", "softplus": "Softplus", "elu": "ELU"}
_ACTIVATIONS |= {"logistic": "Sigmoid", "tanh": "Tanh", **dict.fromkeys(layers.DECISION, "Identity")}
_POOLS: dict[str, partial[Any]] = {
    "max-pool": partial(nn.MaxPool2d, 2, ceil_mode=True),
    "avg-pool": partial(nn.AvgPool2d, 2, ceil_mode=True, count_include_pad=False),
    "max-pool3": partial(nn.MaxPool2d, 3, 2, padding=1),
}


def build(architecture: Architecture, input_shape: Sequence[int], outputs: int) -> Network:
    """An untrained torch module, which returns log-probabilities or values.

    Args:
        architecture: The network.
        input_shape: (channels, height, width), or (features,) for an MLP.
        outputs: The number of classes or targets.
    """
    return Network(architecture, input_shape, outputs)


class Network(nn.Module):
    """Maps a batch to log-probabilities (softmax decision layers) or to predictions (linear ones).

    `blocks[u]` is the module of layer `u`.
    """

    def __init__(self, architecture: Architecture, input_shape: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.architecture = architecture
        self.input_shape = tuple(int(side) for side in input_shape)
        self.outputs = outputs
        self.classifies = architecture.classifies
        self._parents, self._decisions = architecture.parents, architecture.decisions
        # Dropping an activation after its last use keeps inference memory flat in the depth.
        self._last_use = tuple(children[-1] for children in architecture.children[:-1])
        self.blocks = nn.ModuleList(make() for make in block_makers(architecture, self.input_shape, outputs))
        self._pooled = {
            u: child
            for u, (child, *others) in enumerate(architecture.children[:-1])
            if architecture.labels[u] in ("conv1", "conv3", "conv5", "conv7")
            and (others, architecture.labels[child], architecture.parents[child]) == ([], "max-pool", (u,))
        }
        self._dense = {
            u
            for u, block in enumerate(self.blocks)
            if isinstance(block, Dense)
            and block.map.in_features >= _LEAST_DROPPED
            and architecture.labels[self._parents[u][0]] not in (layers.INPUT, layers.BINS)
        }
        for u, block in enumerate(self.blocks):
            if type(block) is Convolution and 0 not in self._parents[u] and block.map.groups == 1:
                nn.init.dirac_(block.map.weight[: block.map.in_channels])  # starting near the identity is faster
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def heads(self, x: Tensor, dropout: Callable[[Tensor], Tensor] | None = None) -> list[Tensor]:
        """The raw output of each decision layer. `dropout` acts on the hidden values that dense layers read."""
        values, pooled = {0: self.blocks[0](x)}, self._pooled if self.training else {}
        for u, block in enumerate(self.blocks):
            if u:
                inputs = [values.pop(p) if self._last_use[p] == u else values[p] for p in self._parents[u]]
                x = inputs[0] if len(inputs) == 1 else torch.cat(inputs, dim=1)
                if u in pooled:
                    values[u] = _pool_first(block, self.blocks[pooled[u]], x)
                elif self._parents[u][0] in pooled:
                    values[u] = x
                else:
                    values[u] = block(dropout(x) if dropout and u in self._dense else x)
        return [values[u] for u in self._decisions]

    def forward(self, x: Tensor) -> Tensor:
        heads = self.heads(x)
        return average(
            [head.float() for head in heads] if torch.is_autocast_enabled(x.device.type) else heads, self.classifies
        )


def _pool_first(block: nn.Module, pool: nn.Module, x: Tensor) -> Tensor:
    """Max-pooling commutes with batch-norm and ReLU, which then see a quarter of the values and train 15% faster.

    A channel with a negative scale needs its minimum instead.
    """
    assert isinstance(block, Convolution)
    sign = torch.where(block.norm.weight < 0, -1.0, 1.0)[:, None, None]
    y = pool(functional.conv2d(x, block.map.weight * sign[:, None], None, block.map.stride, block.map.padding))
    return block.activation(block.norm(y * sign.to(y.dtype)))


def block_makers(architecture: Architecture, input_shape: Sequence[int], outputs: int) -> list[partial[Any]]:
    """The class and the arguments of each layer's module, the output's aside."""
    first: partial[Any] = partial(nn.Flatten if architecture.family == "mlp" else nn.Identity)
    sizes = layer_sizes(architecture, input_shape, outputs)
    if architecture.resolution:
        first = partial(nn.Upsample, resized(input_shape, architecture.resolution)[1:], mode="bilinear")
    return [first, *(_maker(architecture.layer(u), sizes[u]) for u in range(1, len(architecture) - 1))]


def _maker(layer: layers.Layer, size: Size) -> partial[Any]:
    (label, units, stride, inner), (incoming, outgoing, _) = layer, size
    activation = "Hardswish" if label.endswith("-hs") else _ACTIVATIONS.get(label, "ReLU")
    if label in layers.POOLS:
        return _POOLS[label]
    if label == layers.EXCITE:
        return partial(SqueezeExcite, incoming, layers.squeezed(incoming))
    if label == layers.BINS:
        return partial(Bins, incoming, outgoing - incoming)
    if not stride:
        return partial(Dense, incoming, units or outgoing, activation)
    kernel = layers.kernel_size(label)
    if label in layers.INVERTED:
        squeezed = layers.squeezed(inner or incoming) if "-se" in label else 0
        return partial(InvertedResidual, incoming, inner, outgoing, kernel, stride, activation, squeezed)
    if inner:
        return partial(ResNetBlock, incoming, inner, outgoing, stride, bottleneck=label == layers.BOTTLENECK)
    if layers.is_residual(label):
        return partial(Residual, incoming, outgoing, kernel, stride)
    groups = {"groups": incoming} if label in layers.DEPTHWISE else {}
    return partial(Convolution, incoming, outgoing, kernel, stride, activation, **groups)
