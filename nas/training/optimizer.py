"""Muon (Jordan et al., 2024) for hidden weight matrices, and Adam for everything else.

torch.optim.Muon takes no convolutions and works in bfloat16, which most CPUs only emulate.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from nas.models.blocks import SqueezeExcite
from nas.models.network import Network

_QUINTIC = (3.4445, -4.775, 2.0315)  # Muon's published Newton-Schulz coefficients
_ITERATIONS = 3  # enough to even out the large singular values
_BETAS = (0.9, 0.99)  # a short memory, as trainings are a few thousand steps


class Optimizer:
    def __init__(self, network: Network, momentum: float, precision: torch.dtype, weight_decay: float = 0.0) -> None:
        ends = [network.blocks[u] for u in network.architecture.decisions]
        ends += [module for module in network.modules() if isinstance(module, SqueezeExcite)]
        unscaled = {p for module in ends for p in module.parameters()}  # no batch-norm follows, so their scale matters
        trained = [p for p in network.parameters() if p.requires_grad]
        self._matrices = [p for p in trained if p.dim() > 1 and p not in unscaled]
        self._others = [p for p in trained if p.dim() == 1 or p in unscaled]
        self._momentum, self._precision, self._weight_decay = momentum, precision, weight_decay
        self._state = {
            "velocities": [torch.zeros_like(p) for p in self._matrices],
            "means": [torch.zeros_like(p) for p in self._others],
            "squares": [torch.zeros_like(p) for p in self._others],
            "steps": [p.new_zeros(()) for p in self._others],
        }

    def step(self, loss: Tensor, muon_rate: float, adam_rate: float) -> None:
        gradients = torch.autograd.grad(loss, self._matrices + self._others)
        with torch.no_grad():
            for weight, gradient, velocity in zip(self._matrices, gradients, self._state["velocities"]):
                velocity.mul_(self._momentum).add_(gradient)
                self._move(weight, gradient.add(velocity, alpha=self._momentum), muon_rate)
            adam(
                list(self._others),
                [gradient.contiguous() for gradient in gradients[len(self._matrices) :]],
                self._state["means"],
                self._state["squares"],
                [],
                self._state["steps"],
                fused=loss.device.type in ("cpu", "cuda"),
                amsgrad=False,
                beta1=_BETAS[0],
                beta2=_BETAS[1],
                lr=adam_rate,
                weight_decay=0.0,
                eps=1e-8,
                maximize=False,
            )

    def _move(self, weight: Tensor, direction: Tensor, rate: float) -> None:
        step = rate * max(1.0, len(weight) ** 2 / weight.numel()) ** 0.5  # a tall matrix has fewer singular values
        if weight.dim() == 2:
            weight.mul_(1 - rate * self._weight_decay).sub_(orthogonalize(direction.to(self._precision)), alpha=step)
            return
        # Batch-norm undoes a filter's scale. Pinning it makes the rate a relative step, and replaces weight decay.
        weight, direction, norm = weight.permute(0, 2, 3, 1), direction.permute(0, 2, 3, 1), weight.norm()
        update = orthogonalize(direction.flatten(1).to(self._precision)).reshape(weight.shape)
        weight.addcmul_(update, norm, value=-step / len(weight) ** 0.5)
        weight.mul_(norm / weight.norm().clamp_min(1e-12))

    def state_dict(self) -> dict[str, list[Tensor]]:
        return dict(self._state)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, tensors in self._state.items():
            for own, saved in zip(tensors, state[name], strict=True):
                own.copy_(saved)


def orthogonalize(matrix: Tensor) -> Tensor:
    """The same singular vectors, with all but the smallest singular values brought near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.T).T
    a, b, c = _QUINTIC
    # The velocity of a dead unit decays into subnormal numbers, which some CPUs multiply very slowly.
    x = matrix / (matrix.norm() + 1e-12) + 1e-12
    for _ in range(_ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
