"""One optimiser with two update rules: Muon for the neck's hidden convolutions, and AdamW for everything else."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.optim import Optimizer
from torch.optim.adamw import adamw

ADAM: Any = {"beta1": 0.9, "beta2": 0.99, "eps": 1e-8, "amsgrad": False, "maximize": False, "fused": True}
MUON_MOMENTUM = 0.9
ADAM_RMS = 0.2  # the usual size of an AdamW update; Muon matches it, so that both can use one learning rate
NEWTON_SCHULZ_STEPS = 5
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)  # this quintic drives every singular value to about 1


def parameter_groups(
    parameters: list[nn.Parameter], backbone: set[Tensor], for_muon: set[Tensor], weight_decay: float
) -> list[dict[str, Any]]:
    """Group `parameters` by learning rate, weight decay and update rule. Checkpoints rely on this order."""
    kinds = defaultdict(list)
    for parameter in parameters:
        kinds[parameter in backbone, parameter.ndim > 1, parameter in for_muon].append(parameter)
    groups = []
    for (in_backbone, decays, muon), members in kinds.items():
        name = ("backbone" if in_backbone else "neck") + ("_muon" if muon else "" if decays else "_no_decay")
        decay = weight_decay if decays else 0.0
        groups.append({"params": members, "name": name, "backbone": in_backbone, "muon": muon, "weight_decay": decay})
    return sorted(groups, key=lambda group: group["muon"])


class MuonAdamW(Optimizer):
    """Updates the groups marked `"muon": True` with Muon, and the others with fused AdamW.

    Muon (Jordan et al., "Muon: An optimizer for hidden layers in neural networks") orthogonalises Nesterov momentum,
    so that rare directions learn as fast as common ones. PyTorch's own takes no convolution kernels, and always
    computes in bf16, which is very slow on a CPU that lacks it.

    Args:
        groups: Parameter groups with the keys `muon` and `weight_decay`. The scheduler sets their `lr`.
        dtype: The precision of the orthogonalisation.
    """

    # As with PyTorch's fused optimisers, GradScaler then hands over `grad_scale` and `found_inf` as tensors.
    # Otherwise it would wait for the GPU in every fp16 step, to learn whether to skip it.
    _step_supports_amp_scaling = True

    def __init__(self, groups: list[dict[str, Any]], dtype: torch.dtype) -> None:
        super().__init__(groups, {"lr": 0.0, "fused": True})
        self.dtype = dtype

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Run `closure`, if there is one, and then update the parameters that have a gradient."""
        loss = closure() if closure else None
        scaling = {name: getattr(self, name, None) for name in ("grad_scale", "found_inf")}
        with torch.no_grad():
            for group in self.param_groups:
                if weights := [weight for weight in group["params"] if weight.grad is not None]:
                    update = self._muon if group["muon"] else self._adamw
                    update(weights, group["lr"], group["weight_decay"], **scaling)
        return loss

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the moments, but keep the groups' settings, which a resumed run may change."""
        count = sum(len(group["params"]) for group in self.param_groups)
        moments = {index % count: state for index, state in state_dict["state"].items()}  # an index may be negative
        super().load_state_dict(self.state_dict() | {"state": moments})

    def _adamw(self, weights: list[Any], lr: float, decay: float, **scaling: Any) -> None:
        for weight in weights:
            if not self.state[weight]:
                moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
                self.state[weight].update(moments, step=weight.new_zeros(()))
        first, second, steps = ([self.state[w][key] for w in weights] for key in ("exp_avg", "exp_avg_sq", "step"))
        gradients = [weight.grad for weight in weights]
        adamw(weights, gradients, first, second, [], steps, lr=lr, weight_decay=decay, **ADAM, **scaling)

    def _muon(self, weights: list[Any], lr: float, decay: float, grad_scale: Any, found_inf: Any) -> None:
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
        momenta = [self.state[weight]["momentum"] for weight in weights]
        gradients = [weight.grad for weight in weights]
        if grad_scale is not None:
            torch._foreach_div_(gradients, grad_scale)
        if found_inf is not None:  # after an overflow, the step follows the momentum alone
            gradients = [torch.where(found_inf > 0, *pair) for pair in zip(momenta, gradients, strict=True)]
        torch._foreach_lerp_(momenta, gradients, 1 - MUON_MOMENTUM)
        torch._foreach_lerp_(gradients, momenta, MUON_MOMENTUM)  # Nesterov's look-ahead, in place
        directions = [gradient.movedim(1, -1) for gradient in gradients]  # channels-last then flattens without a copy
        updates = orthogonalised([direction.flatten(1) for direction in directions], self.dtype)
        torch._foreach_mul_(weights, 1 - lr * decay)
        for weight, direction, update in zip(weights, directions, updates, strict=True):
            weight.movedim(1, -1).sub_(update.reshape(direction.shape), alpha=lr * ADAM_RMS * max(update.shape) ** 0.5)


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
