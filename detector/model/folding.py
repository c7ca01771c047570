"""Folding BatchNorm into the convolution before it, which saves a pass over every activation."""

from collections import defaultdict
from collections.abc import Callable
from copy import deepcopy
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_weights

from detector.model.network import Network
from detector.model.recording import Call, record
from detector.model.timm_backbones import trial_images

TOLERANCE = 1e-3  # of a feature map's largest value


class _Pair(NamedTuple):
    """A convolution, and the BatchNorm that is declared right after it."""

    name: str  # the BatchNorm's, within the module that was searched
    conv: nn.Conv2d
    norm: nn.BatchNorm2d


# The names of the BatchNorm layers that may be folded, by a backbone's name and the names of all its pairs.
_checked: dict[tuple[str | None, tuple[str, ...]], set[str]] = {}


def folded(network: Network, only: Callable[[nn.BatchNorm2d], bool] = lambda _: True) -> Network:
    """Return a copy that gives the same results as `network` in eval mode, with fewer BatchNorm layers.

    A BatchNorm stays wherever folding it would change the result. The first call for a timm architecture finds those
    places and checks the folding against the unfolded backbone, which takes two forward passes of a small image.

    Args:
        network: on any device. It is not changed.
        only: chooses the BatchNorm layers to fold; by default, all.
    """
    network = deepcopy(network)
    if network.backbone is not None:
        chosen = [pair for pair in _pairs(network.backbone) if only(pair.norm)]
        safe = _safe_names(network.spec.backbone, network.backbone) if chosen else set()
        _fold(network.backbone, [pair for pair in chosen if pair.name in safe])
    # A ConvBlock is a plain sequence, so its pair is always safe.
    _fold(network.blocks, [pair for pair in _pairs(network.blocks) if only(pair.norm)])
    return network


def refolded_state(state: dict[str, torch.Tensor], unfolded: Network, like: Network) -> dict[str, torch.Tensor]:
    """Convert the state dict of a network whose frozen layers are folded to one that is folded in other places.

    Args:
        state: the state dict to convert.
        unfolded: a network with no folding, whose frozen layers hold the weights that were folded into `state`.
        like: a network that is folded in the wanted places.
    """
    network = deepcopy(unfolded)
    pairs = _pairs(network)
    folded_convs = {pair.conv for pair in pairs if f"{pair.name}.running_mean" not in state}
    folded_names = {name for name, module in network.named_modules() if module in folded_convs}
    trained = {key: tensor for key, tensor in state.items() if key.rpartition(".")[0] not in folded_names}
    network.load_state_dict(network.state_dict() | trained)
    wanted = like.state_dict()
    _fold(network, [pair for pair in pairs if f"{pair.name}.running_mean" not in wanted])
    return network.state_dict()


def _pairs(module: nn.Module) -> list[_Pair]:
    return [
        _Pair(f"{prefix}.{name}".lstrip("."), conv, norm)
        for prefix, parent in module.named_modules()
        for (_, conv), (name, norm) in pairwise(parent.named_children())
        # A subclass of Conv2d, such as one that standardises its weights, could undo the folding.
        if type(conv) is nn.Conv2d and isinstance(norm, nn.BatchNorm2d)
    ]


@torch.no_grad()
def _fold(module: nn.Module, pairs: list[_Pair]) -> None:
    for name, conv, norm in pairs:
        assert norm.running_mean is not None
        assert norm.running_var is not None
        statistics = norm.running_mean, norm.running_var, norm.eps
        conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics, norm.weight, norm.bias)
        conv.bias.requires_grad_(conv.weight.requires_grad)
        activation = getattr(norm, "act", nn.Identity())  # timm's BatchNormAct2d carries its activation inside
        module.set_submodule(name, activation)


def _safe_names(architecture: str | None, backbone: nn.Module) -> set[str]:
    key = architecture, tuple(pair.name for pair in _pairs(backbone))
    if key not in _checked:
        # Some networks, such as StarNet, magnify fp32's rounding errors. The slower fp64 tells those from a fault.
        _checked[key] = _try_folding(backbone, torch.float32) or _try_folding(backbone, torch.float64)
    return _checked[key]


def _try_folding(backbone: nn.Module, dtype: torch.dtype) -> set[str]:
    """Fold a spare copy of a backbone, and return the names of the BatchNorm layers for which that was right."""
    backbone = deepcopy(backbone).to("cpu", dtype).eval()
    _scramble_statistics(backbone)
    images = trial_images().to(dtype)
    calls, expected = record(backbone, images)
    flow = _DataFlow(calls, expected)
    pairs = [pair for pair in _pairs(backbone) if flow.joins(pair.conv, pair.norm)]
    _fold(backbone, pairs)
    _, features = record(backbone, images)
    for ours, theirs in zip(features, expected, strict=True):
        if (ours - theirs).abs().max() > TOLERANCE * theirs.abs().max():
            return set()
    return {pair.name for pair in pairs}


@torch.no_grad()
def _scramble_statistics(backbone: nn.Module) -> None:
    """A new BatchNorm does nothing, and some start with a weight of 0. Either would hide a wrong folding."""
    generator = torch.Generator().manual_seed(0)
    for _, _, norm in _pairs(backbone):
        for tensor in (norm.weight, norm.running_mean):
            if tensor is not None:
                tensor.add_(torch.empty_like(tensor).uniform_(0.05, 0.15, generator=generator))


class _DataFlow:
    """Which recorded operations read each tensor."""

    def __init__(self, calls: list[Call], outputs: list[torch.Tensor]) -> None:
        self.outputs = {id(output) for output in outputs}
        self.readers: dict[int, list[Call]] = defaultdict(list)
        for call in calls:
            for tensor in call.inputs:
                self.readers[id(tensor)].append(call)

    def joins(self, conv: nn.Conv2d, norm: nn.BatchNorm2d) -> bool:
        """Whether `norm` reads nothing but the output of `conv`, and nothing else reads that output.

        The order of declaration does not prove it: RepViT declares a BatchNorm after a convolution, and applies it
        to the sum of three branches.
        """
        if norm.running_mean is None:
            return False
        conv_calls, norm_calls = self.readers[id(conv.weight)], self.readers[id(norm.running_mean)]
        if len(conv_calls) != len(norm_calls):
            return False
        return all(
            conv_call.function is F.conv2d
            and norm_call.function is F.batch_norm
            and id(conv_call.result) not in self.outputs
            and [id(reader) for reader in self.readers[id(conv_call.result)]] == [id(norm_call)]
            for conv_call, norm_call in zip(conv_calls, norm_calls, strict=True)
        )
