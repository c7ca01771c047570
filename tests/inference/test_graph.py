"""The ONNX graph that a network is converted to, against the unfolded network in PyTorch."""

from pathlib import Path

import onnxruntime
import pytest
import timm
import torch
from msgspec.structs import replace
from torch import nn

from detector.inference.runtimes.agreement import FP16_TOLERANCE, pattern, require_same
from detector.inference.runtimes.graph import body_graph, transformer_graph, whole_graph
from detector.inference.runtimes.graph.operators import UnknownOperationError
from detector.inference.runtimes.ort import OnnxRuntime
from detector.inference.runtimes.pytorch import TorchRuntime
from detector.model.darknet_cfg import parse_cfg
from tests.inference.models import tiny_vit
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
    "backbone",
    ["test_resnet", "test_convnext", "tf_mobilenetv3_small_075", "ghostnet_050", "convnextv2_atto", "test_vit"],
)
def test_usual_backbones_need_no_slow_exporter(backbone):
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


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"reg_tokens": 4, "no_embed_class": True},
        {"class_token": False, "init_values": None, "qkv_bias": False, "proj_bias": False},
        {"pre_norm": True, "act_layer": "quick_gelu"},
        {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": "silu"},
        {"mlp_layer": timm.layers.SwiGLU, "act_layer": "gelu_tanh"},
    ],
)
@pytest.mark.parametrize(("batch", "shape", "fixed"), [(3, (32, 352), False), (1, (96, 64), True)])
def test_a_vit_alone_gives_its_tapped_maps(options, batch, shape, fixed):
    backbone, images = tiny_vit(**options), torch.randn(batch, 3, *shape)
    session = onnxruntime.InferenceSession(transformer_graph(backbone, shape if fixed else None).SerializeToString())
    maps = session.run(None, {"normalised": images.numpy()})
    torch.testing.assert_close(list(map(torch.from_numpy, maps)), backbone(images)[1:], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "options",
    [{"qk_norm": True}, {"scale_attn_norm": True}, {"block_fn": timm.models.vision_transformer.ResPostBlock}],
)
def test_an_unusual_block_is_not_taken_for_a_plain_one(options):
    with pytest.raises(UnknownOperationError):
        transformer_graph(tiny_vit(**options))


def test_pytorch_casts_a_vits_linear_layers_once():
    network = trained(spec_of("test_vit", width=16, depth=1))
    half, whole = (TorchRuntime(network, dtype) for dtype in (torch.bfloat16, torch.float32))
    assert {layer.weight.dtype for layer in half.network.modules() if isinstance(layer, nn.Linear)} == {torch.bfloat16}
    require_same(whole, half, [pattern(64, 64)], FP16_TOLERANCE)
