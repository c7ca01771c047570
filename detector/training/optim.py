"""The optimisers, their schedule, and the running average of the weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from detector.model.network import Network

Share = Annotated[float, Meta(ge=0, le=1)]


@dataclass(frozen=True)
class OptimConfig:
    """The `optim.*` keys; conf/optim/default.yaml explains them."""

    lr: Annotated[float, Meta(gt=0)]
    backbone_share: Annotated[float, Meta(ge=0)]
    weight_decay: Annotated[float, Meta(ge=0)]
    warmup_steps: Annotated[int, Meta(ge=0)]
    decay_share: Share
    ema_share: Share
    muon: str = "none"
    muon_scale: float = 1.0
    momentum: float = 0.9

    def rate(self, step: int, progress: float) -> float:
        """The share of the full rate: a linear warm-up, flat, then a linear decay to almost nothing."""
        warm = max((step + 1) / (self.warmup_steps + 1), 10 * progress)  # a very short run still gets there
        return min(warm, 1.0, max((1 - progress) / self.decay_share, 0.01) if self.decay_share else 1.0)


def make_optimizers(network: Network, backbone: set[str], config: OptimConfig, fused: bool) -> list[Optimizer]:
    """`backbone` names the parameters that start pretrained, and so learn more slowly."""
    heads = {id(head.weight) for head in network.heads()}
    groups: dict[tuple[bool, bool, bool], list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            is_matrix = parameter.ndim > 1
            orthogonal = is_matrix and id(parameter) not in heads and parameter.shape[1] > 3
            orthogonal &= config.muon == "all" or (config.muon == "neck" and name not in backbone)
            groups.setdefault((orthogonal, name in backbone, is_matrix), []).append(parameter)

    def settings(orthogonal: bool) -> list[dict[str, Any]]:
        rates = {False: config.lr, True: config.lr * config.backbone_share}
        return [
            {
                "params": parameters,
                "full_lr": rates[slow] * (config.muon_scale if kind else 1),
                "weight_decay": config.weight_decay * is_matrix,
            }
            for (kind, slow, is_matrix), parameters in groups.items()
            if kind == orthogonal
        ]

    adam = AdamW(settings(False), betas=(0.9, 0.99), fused=fused)
    return [adam, Muon(settings(True), config.momentum)] if settings(True) else [adam]


class Muon(Optimizer):
    def __init__(self, groups: list[dict[str, Any]], momentum: float) -> None:
        super().__init__(groups, {"lr": 0.0, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> None:
        if closure:
            closure()
        for group in self.param_groups:
            for parameter in group["params"]:
                state = self.state[parameter]
                if not state:
                    state["momentum"] = torch.zeros_like(parameter)
                momentum = state["momentum"].lerp_(parameter.grad, 1 - group["momentum"])
                update = parameter.grad.lerp(momentum, group["momentum"]).permute(0, 2, 3, 1)
                matrix = _orthogonal(update.flatten(1))
                parameter.mul_(1 - group["lr"] * group["weight_decay"])
                parameter.permute(0, 2, 3, 1).add_(
                    matrix.reshape(update.shape), alpha=-group["lr"] * 0.2 * max(matrix.shape) ** 0.5
                )


def _orthogonal(matrix: Tensor) -> Tensor:
    tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix.T if tall else matrix).bfloat16()
    x = x / (x.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.T if tall else x


class Average:
    """An exponential moving average over about the last `share` of the steps so far, which needs no warm-up."""

    EVERY = 4  # steps; the weights move little in between, and an update reads and writes all of them

    def __init__(self, network: Network, share: float) -> None:
        self.network, self.share = network.eval().requires_grad_(False), share

    @torch.no_grad()
    def update(self, live: Network, step: int, last: bool) -> None:
        """`live` may have folded its frozen layers, which are left as they are."""
        if step % self.EVERY and not last:
            return
        changing = {name: parameter for name, parameter in live.named_parameters() if parameter.requires_grad}
        changing |= {name: buffer for name, buffer in live.named_buffers() if ".running_" in name}
        own = dict(self.network.named_parameters()) | dict(self.network.named_buffers())
        weight = self.EVERY / (self.EVERY + self.share * step)
        torch._foreach_lerp_([own[name] for name in changing], list(changing.values()), weight)
