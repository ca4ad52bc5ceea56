"""The modules of single layers. They take plain arguments and need only torch, since `export` copies their source."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Convolution(nn.Module):
    def __init__(
        self, incoming: int, outgoing: int, kernel: int, stride: int = 1, activation: str = "ReLU", groups: int = 1
    ) -> None:
        super().__init__()
        self.map = nn.Conv2d(incoming, outgoing, kernel, stride, padding=kernel // 2, groups=groups, bias=False)
        self.norm = nn.BatchNorm2d(outgoing)
        self.activation = getattr(nn, activation)(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        if self.map.groups > 1 and x.is_cpu and x.dtype != self.map.weight.dtype:
            with torch.autocast("cpu", enabled=False):  # in bfloat16, depthwise filters train up to 20 times slower
                return self.forward(x.to(self.map.weight.dtype))
        return self.activation(self.norm(self.map(x)))


class Residual(Convolution):
    def __init__(self, incoming: int, outgoing: int, kernel: int, stride: int) -> None:
        super().__init__(incoming, outgoing, kernel, stride)
        self.second = nn.Conv2d(outgoing, outgoing, kernel, padding=kernel // 2, bias=False)
        self.second_norm = nn.BatchNorm2d(outgoing)
        self.shrink = nn.AvgPool2d(2, ceil_mode=True, count_include_pad=False) if stride == 2 else nn.Identity()
        self.added_channels = outgoing - incoming
        self.project = nn.Conv2d(incoming, outgoing, 1, bias=False) if self.added_channels < 0 else None

    def forward(self, x: Tensor) -> Tensor:
        shortcut = self.shrink(x)
        if self.project is not None:
            shortcut = self.project(shortcut)
        elif self.added_channels:
            shortcut = functional.pad(shortcut, (0, 0, 0, 0, 0, self.added_channels))
        return (self.second_norm(self.second(super().forward(x))) + shortcut).relu_()


class SqueezeExcite(nn.Module):
    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.squeeze, self.excite = nn.Conv2d(channels, hidden, 1), nn.Conv2d(hidden, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x * functional.hardsigmoid(self.excite(self.squeeze(functional.adaptive_avg_pool2d(x, 1)).relu_()))


class ResNetBlock(nn.Module):
    def __init__(self, incoming: int, inner: int, outgoing: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.first = Convolution(incoming, inner, 1) if bottleneck else Convolution(incoming, inner, 3, stride)
        self.middle = Convolution(inner, inner, 3, stride) if bottleneck else None
        self.last = Convolution(inner, outgoing, 1 if bottleneck else 3, 1, "Identity")
        changes = stride == 2 or incoming != outgoing
        self.project = Convolution(incoming, outgoing, 1, stride, "Identity") if changes else None

    def forward(self, x: Tensor) -> Tensor:
        y = self.first(x) if self.middle is None else self.middle(self.first(x))
        return (self.last(y) + (x if self.project is None else self.project(x))).relu_()


class InvertedResidual(nn.Module):
    def __init__(
        self, incoming: int, inner: int | None, outgoing: int, kernel: int, stride: int, activation: str, squeezed: int
    ) -> None:
        super().__init__()
        width = inner or incoming
        self.first = Convolution(incoming, inner, 1, 1, activation) if inner else nn.Identity()
        self.middle = Convolution(width, width, kernel, stride, activation, groups=width)
        self.gate = SqueezeExcite(width, squeezed) if squeezed else nn.Identity()
        self.last = Convolution(width, outgoing, 1, 1, "Identity")
        self.has_shortcut = stride == 1 and incoming == outgoing

    def forward(self, x: Tensor) -> Tensor:
        y = self.last(self.gate(self.middle(self.first(x))))
        return y + x if self.has_shortcut else y


class Dense(nn.Module):
    """Images are averaged first. "CReLU" gives the positive and the negative parts side by side."""

    def __init__(self, incoming: int, units: int, activation: str) -> None:
        super().__init__()
        self.map = nn.Linear(incoming, units)
        self.both_signs = activation == "CReLU"
        self.activation = nn.ReLU() if self.both_signs else getattr(nn, activation)()
        if activation != "Identity":
            nn.init.kaiming_uniform_(self.map.weight)  # torch's default fades the signal with each layer

    def forward(self, x: Tensor) -> Tensor:
        y = self.map(functional.adaptive_avg_pool2d(x, 1).flatten(1) if x.dim() == 4 else x)
        return self.activation(torch.cat([y, -y], dim=1) if self.both_signs else y)


class Bins(nn.Module):
    """The features, clipped, then ramps that each rise across a stretch of one feature. All have a learned gain.

    This is the piecewise-linear encoding of Gorishniy et al. (2022), which lets an MLP learn thresholds as trees do.
    """

    feature: Tensor
    centre: Tensor
    slope: Tensor

    def __init__(self, incoming: int, ramps: int) -> None:
        super().__init__()
        self.register_buffer("feature", torch.zeros(ramps, dtype=torch.int64))
        self.register_buffer("centre", torch.zeros(ramps))
        self.register_buffer("slope", torch.zeros(ramps))
        self.weight = nn.Parameter(torch.zeros(incoming + ramps))

    def gain(self) -> Tensor:
        return 1 + 7 * self.weight  # it must move faster than other weights to switch a feature off in time

    def forward(self, x: Tensor) -> Tensor:
        ramps = (x.index_select(1, self.feature) - self.centre) * self.slope
        return torch.cat([x.clamp(-3.0, 3.0), ramps.clamp(-0.5, 0.5)], dim=1) * self.gain()
