"""Prepares a network for training, with some of its backbone frozen."""

from copy import deepcopy

from torch import nn

from detector.errors import UserError
from detector.model.finetune import ALL_STAGES, freeze
from detector.model.folding import folded
from detector.model.network import Network


def training_copy(network: Network, frozen_stages: int) -> Network:
    """Return a copy to train. Its frozen stages have their BatchNorm folded away, which makes them cheaper to run."""
    if frozen_stages not in range(ALL_STAGES + 1):
        raise UserError(f"freeze={frozen_stages} does not work: it is a number of stages from 0 to {ALL_STAGES}.")
    copy = folded(_frozen_copy(network, frozen_stages), only=_is_frozen).train()
    for norm in copy.modules():
        if isinstance(norm, nn.BatchNorm2d) and _is_frozen(norm):  # one that could not be folded
            norm.eval()
    return copy


def backbone_names(network: Network) -> set[str]:
    """Return the names of the backbone's parameters."""
    parameters = _frozen_copy(network, ALL_STAGES).named_parameters()
    return {name for name, parameter in parameters if not parameter.requires_grad}


def _frozen_copy(network: Network, stages: int) -> Network:
    copy = deepcopy(network).requires_grad_()
    freeze(copy, stages)
    return copy


def _is_frozen(norm: nn.BatchNorm2d) -> bool:
    return not norm.weight.requires_grad
