from copy import deepcopy

import pytest
import torch
from msgspec.structs import replace
from torch import nn

from detector.model.finetune import freeze
from detector.model.folding import folded, refolded_state
from detector.model.timm_backbones import trial_images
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


@pytest.mark.parametrize("backbone", ["repvit_m0_9", "resnetv2_18", "hrnet_w18_small"])
@torch.no_grad()
def test_a_norm_that_reads_more_than_its_convolution_stays(backbone):
    """RepViT applies some norms to a sum of branches. ResNetV2's come before a convolution, and HRNet skips some."""
    network = trained(spec_of(backbone, width=16, depth=1))
    copy, images = folded(network), trial_images((96, 64))
    assert len(norms(copy.backbone)) == {"repvit_m0_9": 23, "resnetv2_18": 8, "hrnet_w18_small": 0}[backbone]
    for ours, theirs in zip(copy.backbone(images), network.backbone(images), strict=True):
        assert (ours - theirs).abs().max() < 1e-3 * theirs.abs().max()


class SharedOutput(nn.Module):
    """The convolution's output goes to the norm, and also past it."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4)

    def forward(self, x):
        return [self.norm(x := self.conv(x)) + x]


class DoublingNorm(nn.BatchNorm2d):
    def forward(self, x):
        return 2 * super().forward(x)


class OddNorm(SharedOutput):
    """The data flows as folding needs, so only the comparison of the outputs can object."""

    def __init__(self):
        super().__init__()
        self.norm = DoublingNorm(4)

    def forward(self, x):
        return [self.norm(self.conv(x))]


@pytest.mark.parametrize("kind", [SharedOutput, OddNorm])
def test_a_folding_that_would_change_the_result_is_not_made(kind):
    network = trained(small_spec())
    network.backbone, network.spec = kind(), replace(network.spec, backbone=kind.__name__)
    assert len(norms(folded(network).backbone)) == 1


def test_folding_draws_no_random_numbers_and_leaves_the_statistics_alone():
    network = trained(spec_of("test_efficientnet", width=16, depth=1)).train()
    state, weights = torch.get_rng_state(), deepcopy(network.state_dict())
    freeze(network, 2)
    assert folded(network).training
    assert torch.equal(torch.get_rng_state(), state)
    torch.testing.assert_close(network.state_dict(), weights, atol=0, rtol=0)


@torch.no_grad()
def test_a_state_is_carried_over_to_another_folding():
    network = trained(small_spec())
    earlier = folded(network, only=lambda norm: norm.num_features == 8)
    earlier.conv_block(6).conv.weight.mul_(2)  # it has trained since
    later = folded(network, only=lambda norm: norm.num_features == 6)
    later.load_state_dict(refolded_state(earlier.state_dict(), network, later))
    torch.testing.assert_close(later(IMAGES), earlier(IMAGES))


def test_folding_the_frozen_part_leaves_it_frozen():
    network = trained(small_spec())
    freeze(network, 1)
    copy = folded(network, only=lambda norm: not norm.weight.requires_grad)
    assert len(norms(copy)) == len(norms(network)) - 1
    assert [parameter.requires_grad for parameter in copy.blocks[0].parameters()] == [False, False]
    torch.testing.assert_close(copy(IMAGES), network(IMAGES))
