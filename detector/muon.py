"""Muon's update rule (Jordan et al., "Muon: An optimizer for hidden layers in neural networks"), for convolutions.

Muon orthogonalises Nesterov momentum, so that rare directions learn as fast as common ones. PyTorch's own takes no
convolution kernels, and always computes in bf16, which is very slow on a CPU that lacks it.
"""

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

MOMENTUM = 0.9
ADAM_RMS = 0.2  # the usual size of an AdamW update; Muon matches it, so that both can use one learning rate
NEWTON_SCHULZ_STEPS = 5
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)  # this quintic drives every singular value to about 1


def muon(
    weights: list[Tensor],
    gradients: list[Tensor],
    momenta: list[Tensor],
    lr: Tensor,
    weight_decay: float,
    dtype: torch.dtype,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
) -> None:
    """Take one step in place. It changes `gradients` too, and never waits for the device.

    Args:
        weights, gradients, momenta: One of each for every kernel, all [out, in, height, width].
        lr: The learning rate, as a scalar on the device.
        weight_decay: Decoupled, as in AdamW.
        dtype: The precision of the orthogonalisation.
        grad_scale, found_inf: From fp16's `GradScaler`. After an overflow, the step follows the momentum alone.
    """
    if grad_scale is not None:
        torch._foreach_div_(gradients, grad_scale)
    if found_inf is not None:
        gradients = [torch.where(found_inf > 0, *pair) for pair in zip(momenta, gradients, strict=True)]
    torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
    torch._foreach_lerp_(gradients, momenta, MOMENTUM)  # Nesterov's look-ahead
    directions = [gradient.movedim(1, -1) for gradient in gradients]  # channels-last then flattens without a copy
    updates = orthogonalised([direction.flatten(1) for direction in directions], dtype)
    torch._foreach_mul_(weights, 1 - lr * weight_decay)
    for weight, direction, update in zip(weights, directions, updates, strict=True):
        size = ADAM_RMS * max(update.shape) ** 0.5
        weight.movedim(1, -1).addcmul_(update.reshape(direction.shape), lr, value=-size)


def orthogonalised(matrices: list[Tensor], dtype: torch.dtype) -> list[Tensor]:
    """Return each matrix with its singular values near 1. Those with the same short side share one padded batch."""
    tall = [matrix.T if len(matrix) < matrix.shape[1] else matrix for matrix in matrices]
    for side in {matrix.shape[1] for matrix in tall}:
        places = [n for n, matrix in enumerate(tall) if matrix.shape[1] == side]
        batch = _newton_schulz(pad_sequence([tall[n] for n in places], batch_first=True), dtype)
        for n, padded in zip(places, batch, strict=True):
            tall[n] = padded[: len(tall[n])]
    return [x if x.shape == matrix.shape else x.T for x, matrix in zip(tall, matrices, strict=True)]


def _newton_schulz(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Orthogonalise [B, long, short] matrices by way of their small Gram matrices."""
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    x = (x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(dtype)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x.mT @ x
        x = torch.baddbmm(x, x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), beta=a)
    return x
