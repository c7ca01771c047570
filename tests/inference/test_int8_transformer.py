"""A frozen ViT in int8, against the module in fp32."""

from copy import deepcopy

import pytest
import torch
from torch.nn import functional as F

from detector.inference.runtimes.int8_transformer import Int8Transformer
from tests.inference.models import tiny_vit


@pytest.mark.parametrize("shape", [(32, 96), (128, 64)])
def test_the_first_block_is_exact_and_every_later_token_is_close(shape):
    backbone, images = tiny_vit(), torch.randn(3, 3, *shape).to(memory_format=torch.channels_last)
    backbone.blocks[1].mlp.fc2.weight.data[0] = 0  # a channel with no range
    same, first, second = Int8Transformer(backbone)(images)
    _, exact_first, exact_second = backbone(images)
    assert same is images
    assert second.is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(first, exact_first, atol=1e-4, rtol=1e-4)
    assert (second - exact_second).abs().max() > 1e-3
    assert F.cosine_similarity(second, exact_second).min() > 0.998


def test_features_do_not_depend_on_the_rest_of_the_batch():
    quantised, images = Int8Transformer(tiny_vit()), torch.randn(3, 3, 64, 64)
    images[0] *= 50
    assert torch.equal(quantised(images)[-1][2:], deepcopy(quantised)(images[2:])[-1])


def test_the_layers_that_follow_can_be_trained():
    neck = torch.nn.LazyConv2d(1, 1)
    neck(Int8Transformer(tiny_vit())(torch.randn(2, 3, 32, 32))[-1]).sum().backward()
    assert neck.weight.grad.any()
