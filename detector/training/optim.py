"""One optimiser with two update rules: Muon for the neck's hidden convolutions, and AdamW for everything else."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.adamw import adamw

from detector.model.network import Network
from detector.model.transformers import TransformerBackbone
from detector.muon import muon

ADAM: Any = {"beta1": 0.9, "beta2": 0.99, "eps": 1e-8, "amsgrad": False, "maximize": False, "fused": True}
SCALING = ("grad_scale", "found_inf")  # the attributes that GradScaler sets for a step
PROBE_LR = 0.25  # its many inputs are larger than those of the other heads
ADAM_MOMENTS = ("exp_avg", "exp_avg_sq")


def lr_factors(network: Network, layer_decay: float) -> dict[Tensor, float]:
    """Return the factors for `parameter_groups`: layer-wise decay in a ViT, and a slower pace for its probe."""
    factors: dict[Tensor, float] = {probe.weight: PROBE_LR for probe in network.heads("probe")}
    if isinstance(network.backbone, TransformerBackbone):
        factors |= {parameter: layer_decay**depth for parameter, depth in network.backbone.depths().items()}
    return factors


def parameter_groups(
    parameters: list[nn.Parameter],
    backbone: set[Tensor],
    for_muon: set[Tensor],
    weight_decay: float,
    lr_factors: Mapping[Tensor, float] | None = None,
) -> list[dict[str, Any]]:
    """Group `parameters` by learning rate, weight decay and update rule. Checkpoints rely on this order.

    `lr_factors` multiplies the neck's or the backbone's learning rate for some of the parameters.
    """
    kinds = defaultdict(list)
    for parameter in parameters:
        factor = (lr_factors or {}).get(parameter, 1.0)
        kinds[parameter in backbone, parameter.ndim > 1, parameter in for_muon, factor].append(parameter)
    groups = []
    for (in_backbone, decays, is_muon, factor), members in kinds.items():
        name = ("backbone" if in_backbone else "neck") + ("_muon" if is_muon else "" if decays else "_no_decay")
        group = {"params": members, "name": name if factor == 1 else f"{name}_x{factor:.3g}", "backbone": in_backbone}
        groups.append(group | {"lr_factor": factor, "muon": is_muon, "weight_decay": weight_decay if decays else 0.0})
    return sorted(groups, key=lambda group: group["muon"])


class MuonAdamW(Optimizer):
    """Updates the groups marked `"muon": True` with Muon, and the others with fused AdamW.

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
        self.graphs: Any = None  # replays `_update` as a CUDA graph, while `Acceleration` provides one
        self._lrs = [group["params"][0].new_zeros(()) for group in self.param_groups]  # a graph needs them as tensors

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Run `closure`, if there is one, and then update the parameters that have a gradient."""
        loss = closure() if closure else None
        for lr, group in zip(self._lrs, self.param_groups, strict=True):
            lr.fill_(group["lr"])
        weights = [weight for group in self.param_groups for weight in group["params"] if weight.grad is not None]
        scaling = {name: getattr(self, name) for name in SCALING if getattr(self, name, None) is not None}
        inputs = [*scaling.values(), *(weight.grad for weight in weights)]

        def update(*tensors: Tensor) -> None:  # `inputs`, or a graph's copies of them
            gradients = dict(zip(weights, tensors[len(scaling) :], strict=True))
            self._update(gradients, dict(zip(scaling, tensors, strict=False)))

        self._start_states()
        if self.graphs and weights:
            written = [*weights, *(tensor for weight in weights for tensor in self.state[weight].values())]
            self.graphs.run(update, inputs, written, key=(*scaling, *(g["weight_decay"] for g in self.param_groups)))
        else:
            update(*inputs)
        return loss

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the moments, but keep the groups' settings, which a resumed run may change."""
        count = sum(len(group["params"]) for group in self.param_groups)
        # A migrated checkpoint counts from the end, with negative indices; see `model/migration.py`.
        moments = {index % count: state for index, state in state_dict["state"].items()}
        super().load_state_dict(self.state_dict() | {"state": moments})

    def _start_states(self) -> None:
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and not self.state.get(weight):
                    moments = ["momentum"] if group["muon"] else ADAM_MOMENTS
                    self.state[weight] = {name: torch.zeros_like(weight) for name in moments}
                    self.state[weight] |= {} if group["muon"] else {"step": weight.new_zeros(())}

    @torch.no_grad()
    def _update(self, gradient_of: dict[Tensor, Tensor], scaling: dict[str, Any]) -> None:
        for group, lr in zip(self.param_groups, self._lrs, strict=True):
            weights = [weight for weight in group["params"] if weight in gradient_of]
            gradients, decay = [gradient_of[weight] for weight in weights], group["weight_decay"]
            if weights and group["muon"]:
                momenta = [self.state[weight]["momentum"] for weight in weights]
                muon(weights, gradients, momenta, lr, decay, self.dtype, **scaling)
            elif weights:
                first, second, steps = ([self.state[w][key] for w in weights] for key in (*ADAM_MOMENTS, "step"))
                adamw(weights, gradients, first, second, [], steps, lr=lr, weight_decay=decay, **ADAM, **scaling)
