"""Folding BatchNorm into the convolution before it, which saves a pass over every activation."""

from collections.abc import Callable
from copy import deepcopy
from itertools import pairwise

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from detector.model.network import Network


def folded(network: Network, only: Callable[[nn.BatchNorm2d], bool] = lambda _: True) -> Network:
    """A copy that gives the same results as `network` in eval mode, without the BatchNorm layers that `only` picks."""
    network = deepcopy(network)
    for parent in list(network.modules()):
        # Both here and in timm, a norm that is declared right after a convolution is applied right after it.
        for (_, conv), (name, norm) in pairwise(list(parent.named_children())):
            # Exactly Conv2d: subclasses such as weight-standardised ones would undo the folding.
            if type(conv) is nn.Conv2d and isinstance(norm, nn.BatchNorm2d) and only(norm):
                _fold(conv, norm)
                # timm's BatchNormAct2d carries its activation inside.
                setattr(parent, name, getattr(norm, "act", nn.Identity()))
    return network


@torch.no_grad()
def _fold(conv: nn.Conv2d, norm: nn.BatchNorm2d) -> None:
    assert norm.running_mean is not None
    assert norm.running_var is not None
    statistics = norm.running_mean, norm.running_var, norm.eps
    conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics, norm.weight, norm.bias)
    conv.bias.requires_grad_(conv.weight.requires_grad)
