"""The optimisers, their schedule, and the running average of the weights."""

from dataclasses import dataclass
from typing import Annotated, Any

import torch
from msgspec import Meta
from torch import nn
from torch.optim import AdamW, Optimizer

from detector.model.network import Network
from detector.training.muon import Muon

Share = Annotated[float, Meta(ge=0, le=1)]
THAW_RAMP = 0.2  # the backbone's own warm-up, as a share of its wait


@dataclass(frozen=True)
class OptimConfig:
    """The `optim.*` keys; conf/optim/default.yaml explains them."""

    lr: Annotated[float, Meta(gt=0)]
    backbone_share: Annotated[float, Meta(ge=0)]
    weight_decay: Annotated[float, Meta(ge=0)]
    warmup_steps: Annotated[int, Meta(ge=0)]
    decay_share: Share
    ema_share: Share
    thaw_share: Share
    thaw_steps: Annotated[int, Meta(ge=0)]
    muon: bool

    def rate(self, step: int, progress: float) -> float:
        """The neck's rate: a linear warm-up, flat, then a linear decay to almost nothing."""
        warm = max((step + 1) / (self.warmup_steps + 1), 10 * progress)  # a very short run still gets there
        decay = max((1 - progress) / self.decay_share, 0.01) if self.decay_share else 1
        return self.lr * min(warm, 1, decay)

    def backbone_factor(self, step: int, progress: float) -> float:
        """A pretrained backbone's share of that rate. It is 0 at first, while the neck's gradients are mostly noise."""
        if not (self.thaw_share and self.thaw_steps):
            return self.backbone_share
        waited = max(progress / self.thaw_share, step / self.thaw_steps)
        return self.backbone_share * min(max((waited - 1) / THAW_RAMP, 0), 1)


def rates_by_rule(width: int, pretrained: bool, fine_tuning: bool) -> dict[str, float]:
    """The values of the `optim.*` keys that are left at null, for a neck of `width` channels."""
    lr = 2e-3 if fine_tuning else 1.2e-2 * min(64 / width, 1) ** 0.5  # a trained neck has something to lose
    return {"lr": lr, "backbone_share": 0.05 if pretrained else 0.2, "thaw_steps": 400 if pretrained else 0}


def make_optimizers(network: Network, backbone: set[str], config: OptimConfig, dtype: torch.dtype) -> list[Optimizer]:
    """AdamW, and Muon for the neck's hidden convolutions. `backbone` names the backbone's parameters."""
    heads = {id(head.weight) for head in network.heads()}
    adam: dict[tuple[bool, bool], list[nn.Parameter]] = {}
    muon: dict[tuple[bool, bool], list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            is_kernel = parameter.ndim > 1
            is_hidden = is_kernel and name not in backbone and id(parameter) not in heads and parameter.shape[1] > 1
            (muon if config.muon and is_hidden else adam).setdefault((name in backbone, is_kernel), []).append(
                parameter
            )

    def groups(kinds: dict[tuple[bool, bool], list[nn.Parameter]]) -> list[dict[str, Any]]:
        return [
            {"params": parameters, "backbone": in_backbone, "weight_decay": config.weight_decay * is_kernel}
            for (in_backbone, is_kernel), parameters in kinds.items()
        ]

    first = AdamW(groups(adam), betas=(0.9, 0.99), fused=True)
    return [first, Muon(groups(muon), dtype)] if muon else [first]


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
        changing: dict[str, torch.Tensor] = {name: p for name, p in live.named_parameters() if p.requires_grad}
        changing |= {name: buffer for name, buffer in live.named_buffers() if ".running_" in name}
        own = dict(self.network.named_parameters()) | dict(self.network.named_buffers())
        weight = self.EVERY / (self.EVERY + self.share * step)
        torch._foreach_lerp_([own[name] for name in changing], list(changing.values()), weight)
