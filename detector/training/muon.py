"""Muon (Jordan et al., "Muon: An optimizer for hidden layers in neural networks"), for convolutions."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.optim import Optimizer

MOMENTUM = 0.9
ITERATIONS = 5
QUINTIC = (3.4445, -4.775, 2.0315)  # drives every singular value to about 1
ADAM_RMS = 0.2  # the usual size of an AdamW update; matching it lets the two share one rate


class Muon(Optimizer):
    """Nesterov momentum, made orthogonal so that rare directions learn as fast as common ones.

    torch's own takes only matrices, and always computes in bf16, which is very slow on a CPU that lacks it.
    """

    _step_supports_amp_scaling = True  # or else fp16's GradScaler would wait for the GPU, to see whether to skip a step

    def __init__(self, groups: list[dict[str, Any]], dtype: torch.dtype) -> None:
        super().__init__(groups, {"lr": 0.0})
        self.dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = group["params"]
            directions = [x.movedim(1, -1) for x in self._directions(weights)]  # channels-last flattens for free
            updates = orthogonal([direction.flatten(1) for direction in directions], self.dtype)
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            for weight, direction, update in zip(weights, directions, updates, strict=True):
                rate = group["lr"] * ADAM_RMS * max(update.shape) ** 0.5
                weight.movedim(1, -1).sub_(update.reshape(direction.shape), alpha=rate)

    def _directions(self, weights: list[Any]) -> list[Tensor]:
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
        gradients, momenta = [w.grad for w in weights], [self.state[w]["momentum"] for w in weights]
        if (scale := getattr(self, "grad_scale", None)) is not None:
            torch._foreach_div_(gradients, scale)
        if (overflows := getattr(self, "found_inf", None)) is not None:  # such a step coasts on its momentum
            gradients = [torch.where(overflows > 0, *pair) for pair in zip(momenta, gradients, strict=True)]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        torch._foreach_lerp_(gradients, momenta, MOMENTUM)
        return gradients


def orthogonal(matrices: list[Tensor], dtype: torch.dtype) -> list[Tensor]:
    """Each matrix with its singular values near 1. Those of one short side are padded with zeros and done together."""
    tall = [matrix.T if len(matrix) < matrix.shape[1] else matrix for matrix in matrices]
    for side in {matrix.shape[1] for matrix in tall}:
        places = [n for n, matrix in enumerate(tall) if matrix.shape[1] == side]
        batch = _newton_schulz(pad_sequence([tall[n] for n in places], batch_first=True), dtype)
        for n, padded in zip(places, batch, strict=True):
            tall[n] = padded[: len(tall[n])]
    return [x if x.shape == matrix.shape else x.T for x, matrix in zip(tall, matrices, strict=True)]


def _newton_schulz(x: Tensor, dtype: torch.dtype) -> Tensor:
    """[B, long, short] to the same, by way of the smaller Gram matrix."""
    x, (a, b, c) = (x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(dtype), QUINTIC
    for _ in range(ITERATIONS):
        gram = x.mT @ x
        x = torch.baddbmm(x, x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), beta=a)
    return x
