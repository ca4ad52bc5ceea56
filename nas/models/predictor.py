"""What surrounds a network. It needs only torch, since `export` copies this source."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn


def average(heads: list[Tensor], classifies: bool) -> Tensor:
    """The mean of the decision layers' probabilities, as a logarithm, or of their values."""
    if classifies:
        heads = [head.log_softmax(dim=1) for head in heads]
    if len(heads) == 1:
        return heads[0]
    stacked = torch.stack(heads)
    return stacked.logsumexp(dim=0) - math.log(len(heads)) if classifies else stacked.mean(dim=0)


class Predictor(nn.Module):
    """Takes images as floats in [0, 1], batch x channels x height x width, or raw table rows with NaN for blanks.

    Returns values in the targets' own units, or log-probabilities whose largest is the predicted class. Where the
    metric favours rare classes, those are raised by `offsets`; `probabilities` gives the calibrated ones.
    """

    input_mean: Tensor
    input_scale: Tensor
    target_mean: Tensor  # with the next, a classifier's calibration
    target_scale: Tensor
    offsets: Tensor

    def __init__(
        self, network: nn.Module, input_shape: Sequence[int], outputs: int, classifies: bool, mirrored: bool
    ) -> None:
        super().__init__()
        self.network, self.classifies, self.mirrored = network, classifies, mirrored
        self.takes_images = len(input_shape) == 3
        shape = (input_shape[0], 1, 1) if self.takes_images else tuple(input_shape)
        for name, size in (("input", shape), ("target", (outputs,))):
            self.register_buffer(f"{name}_mean", torch.zeros(size))
            self.register_buffer(f"{name}_scale", torch.ones(size))
        self.register_buffer("offsets", torch.zeros(outputs))

    def normalize(self, x: Tensor) -> Tensor:
        x = (x - self.input_mean) / self.input_scale
        return x if self.takes_images else torch.where(x.isnan(), 0.0, x)

    def forward(self, x: Tensor) -> Tensor:
        if self.takes_images and not x.is_floating_point():
            raise TypeError(f"the model takes images as floats in [0, 1], got {x.dtype}; predict() takes raw pixels")
        if x.dtype != self.input_mean.dtype:  # a conversion would be exported with a check of the device
            x = x.to(self.input_mean.dtype)
        x = self.normalize(x)
        if self.mirrored:
            y = self.network(torch.cat([x, x.flip(3)])).reshape(2, -1, self.offsets.shape[0]).mean(dim=0)
        else:
            y = self.network(x)
        y = y * self.target_scale + (self.target_mean + self.offsets)
        return y.log_softmax(dim=1) if self.classifies else y

    def probabilities(self, outputs: Tensor) -> Tensor:
        return (outputs - self.offsets).softmax(dim=1)
