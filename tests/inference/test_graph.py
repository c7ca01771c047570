"""The ONNX graph that a network is converted to, against the unfolded network in PyTorch."""

from pathlib import Path

import pytest
import torch
from msgspec.structs import replace
from torch import nn

from detector.inference.runtimes.agreement import pattern, require_same
from detector.inference.runtimes.graph import body_graph, whole_graph
from detector.inference.runtimes.ort import OnnxRuntime
from detector.inference.runtimes.pytorch import TorchRuntime
from detector.model.darknet_cfg import parse_cfg
from tests.model.networks import CFG, NEW_COORDS_CFG, spec_of, trained


def converted_and_checked(network):
    for head in network.heads():
        head.bias.data.zero_()  # scores near 0.25 show a difference that scores near 0 would hide
    model = whole_graph(body_graph(network), network.spec)
    source = TorchRuntime(network, torch.float32, fold=False)
    require_same(source, OnnxRuntime(model.SerializeToString()), [pattern(32, 128, 3), pattern(192, 64)])
    return model


@pytest.mark.parametrize("cfg", [CFG, NEW_COORDS_CFG], ids=["yolov3", "new_coords"])
def test_every_kind_of_darknet_layer(cfg):
    converted_and_checked(trained(parse_cfg(cfg, Path("small.cfg"))))


@pytest.mark.parametrize(
    "backbone", ["test_resnet", "test_convnext", "tf_mobilenetv3_small_075", "ghostnet_050", "convnextv2_atto"]
)
def test_convolutional_backbones_need_no_slow_exporter(backbone):
    model = converted_and_checked(trained(spec_of(backbone, width=16, depth=1, spp=True)))
    assert model.producer_name != "pytorch"


class ScaledByWidth(nn.Module):
    def forward(self, x):
        return x * (x.shape[3] / 16)


def test_a_number_that_depends_on_the_shape_is_not_taken_for_a_constant():
    network = trained(spec_of("test_resnet", width=16, depth=1))
    network.backbone.act1 = ScaledByWidth()
    assert converted_and_checked(network).producer_name == "pytorch"
    network.spec = replace(network.spec, fixed=True)
    assert body_graph(network).producer_name != "pytorch"
