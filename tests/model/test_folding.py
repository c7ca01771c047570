import pytest
import torch
from torch import nn

from detector.model.finetune import freeze
from detector.model.folding import folded
from tests.model.networks import IMAGES, small_spec, spec_of, trained


def norms(network):
    return [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]


@pytest.mark.parametrize("backbone", [None, "resnet18", "mobilenetv2_100", "mobilenetv3_large_100"])
@torch.no_grad()
def test_folding_changes_no_output_and_leaves_the_source_alone(backbone):
    network = trained(spec_of(backbone, width=16) if backbone else small_spec())
    copy = folded(network)
    assert norms(network)
    assert not norms(copy)
    torch.testing.assert_close(copy(IMAGES), network(IMAGES), atol=1e-4, rtol=1e-4)


def test_folding_the_frozen_part_leaves_it_frozen():
    network = trained(small_spec())
    freeze(network, 1)
    copy = folded(network, only=lambda norm: not norm.weight.requires_grad)
    assert len(norms(copy)) == len(norms(network)) - 1
    assert [parameter.requires_grad for parameter in copy.blocks[0].parameters()] == [False, False]
    torch.testing.assert_close(copy(IMAGES), network(IMAGES))
