"""Muon (Jordan et al., "Muon: An optimizer for hidden layers in neural networks"), for convolutions."""

from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

MOMENTUM = 0.9
ITERATIONS = 5
QUINTIC = (3.4445, -4.775, 2.0315)  # drives every singular value to about 1
ADAM_RMS = 0.2  # the usual size of an AdamW update; matching it lets the two share one rate


class Muon(Optimizer):
    """Nesterov momentum, made orthogonal so that rare directions learn as fast as common ones.

    torch's own takes only matrices, and always computes in bf16, which is very slow on a CPU that lacks it.
    """

    def __init__(self, groups: list[dict[str, Any]], dtype: torch.dtype) -> None:
        super().__init__(groups, {"lr": 0.0})
        self.dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if not (state := self.state[weight]):
                    state["momentum"] = torch.zeros_like(weight)
                momentum = state["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
                direction = weight.grad.lerp(momentum, MOMENTUM).movedim(1, -1)  # channels-last flattens for free
                update = _orthogonal(direction.flatten(1), self.dtype)
                rate = group["lr"] * ADAM_RMS * max(update.shape) ** 0.5
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.movedim(1, -1).sub_(update.reshape(direction.shape), alpha=rate)


def _orthogonal(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    """Newton-Schulz iteration, on the smaller of the two Gram matrices."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonal(matrix.T, dtype).T
    x, (a, b, c) = (matrix / (matrix.norm() + 1e-12)).to(dtype), QUINTIC
    for _ in range(ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
