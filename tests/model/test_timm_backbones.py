import pytest
import torch

from detector.errors import UserError
from detector.model.checkpoint import load_network, save_checkpoint
from detector.model.finetune import freeze
from detector.model.network import Network
from tests.model.networks import IMAGES, spec_of, trained


@pytest.mark.parametrize("backbone", ["dla34", "resnetblur18"])
@torch.no_grad()
def test_a_backbone_survives_its_checkpoint(backbone, tmp_path):
    """DLA's stages are numbered from 1, and a blur's kernel is not in the state dict."""
    network = trained(spec_of(backbone, width=16, depth=1))
    assert [feature.stride for feature in network.spec.features] == [8, 16, 32]
    save_checkpoint(tmp_path / "a.ckpt", network)
    torch.testing.assert_close(load_network(tmp_path / "a.ckpt")(IMAGES), network(IMAGES))


@pytest.mark.parametrize(
    ("backbone", "reason"),
    [
        ("swin_tiny_patch4_window7_224", "does not take pictures of every size"),
        ("test_mambaout", "does not give channels-first"),
        ("deit_tiny_patch16_224", "has no feature maps at strides"),
    ],
)
def test_an_unusable_backbone_is_refused_in_one_line(backbone, reason):
    with pytest.raises(UserError, match=rf"^model\.backbone={backbone} {reason}.*$"):
        spec_of(backbone)


def test_every_trainable_parameter_gets_a_gradient_as_ddp_demands():
    network = Network(spec_of("hrnet_w18_small", width=16, depth=1))
    network(IMAGES).sum().backward()
    used = {name for name, parameter in network.named_parameters() if parameter.grad is not None}
    assert len(used) < len(list(network.parameters()))

    def trainable(stages):
        freeze(network.requires_grad_(), stages)
        return {name for name, parameter in network.named_parameters() if parameter.requires_grad}

    assert trainable(0) == used
    assert trainable(1) > trainable(2) >= trainable(3) > trainable(4) > trainable(5)
