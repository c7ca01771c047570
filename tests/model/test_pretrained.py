import numpy as np
import pytest
import timm
import torch

from detector.errors import UserError
from detector.model import pretrained
from detector.model.architectures import ModelConfig
from detector.model.darknet_files import HEADER
from detector.model.network import Network
from detector.model.pretrained import start_backbone
from tests.model.networks import IMAGES, as_if_trained, shapes_only, small_spec, spec_of

X = IMAGES[:1, :32, :64].permute(0, 3, 1, 2) / 255


def started_from(source, backbone, monkeypatch):
    monkeypatch.setattr(pretrained, "imagenet_weights", lambda name, features_only: source.state_dict())
    network = Network(spec_of(backbone, pretrained=True, width=16, depth=1)).eval()
    assert backbone in start_backbone(network, ModelConfig(backbone, 64))
    return network


@torch.no_grad()
def test_timms_darknet53_gives_the_same_features_in_our_layers(monkeypatch):
    source = as_if_trained(timm.create_model("darknet53"))
    network, features = started_from(source, "darknet53", monkeypatch), []
    network.blocks[74].register_forward_hook(lambda _, __, output: features.append(output))
    network.output_maps(X)
    torch.testing.assert_close(features[0], source.forward_features(X))
    assert network.spec.std == source.pretrained_cfg["std"]


@torch.no_grad()
def test_a_timm_backbone_gets_its_weights(monkeypatch):
    source = as_if_trained(timm.create_model("mobilenetv3_small_050", features_only=True))
    torch.testing.assert_close(started_from(source, "mobilenetv3_small_050", monkeypatch).backbone(X), source(X)[-3:])


def test_a_failed_download_names_the_way_out(monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    network = shapes_only(spec_of("resnet18"))
    monkeypatch.setattr(timm, "create_model", offline)
    with pytest.raises(UserError, match=r"model\.pretrained=false"):
        start_backbone(network, ModelConfig("resnet18", 64))


def test_a_random_start_is_never_silent():
    network = shapes_only(spec_of("tiny"))
    assert "random" in start_backbone(network, ModelConfig("tiny", 64, pretrained=False))
    with pytest.raises(UserError, match=r"model\.pretrained=false"):
        start_backbone(network, ModelConfig("tiny", 64))


def partial_file(tmp_path, values):
    (path := tmp_path / "start.conv.3").write_bytes(HEADER + np.full(values, 0.5, "<f4").tobytes())
    return ModelConfig("tiny", 64, pretrained=str(path))


def test_a_partial_darknet_file_fills_the_first_layers_only(tmp_path):
    network = Network(small_spec())
    line = start_backbone(network, partial_file(tmp_path, 8 * (4 + 3 * 9) + 8 * (4 + 2 * 9)))
    assert "first 2 convolutions" in line
    assert [bool((network.conv_block(n).conv.weight == 0.5).all()) for n in (0, 2, 6)] == [True, True, False]


def test_a_partial_file_must_fit(tmp_path):
    with pytest.raises(UserError, match=r"start\.conv\.3 .* do not end on a layer"):
        start_backbone(Network(small_spec()), partial_file(tmp_path, 250))
    with pytest.raises(UserError, match="names a Darknet file"):
        start_backbone(shapes_only(spec_of("resnet18")), partial_file(tmp_path, 248))
    with pytest.raises(UserError, match=r"Cannot read .*missing"):
        start_backbone(Network(small_spec()), ModelConfig("tiny", 64, pretrained=str(tmp_path / "missing")))
