"""Exports of a model with a ViT backbone. Each export also checks itself against its source."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from detector import Detector, UserError
from detector.export.smoothing import smooth
from detector.inference.runtimes.agreement import Difference, pattern, require_same
from detector.inference.runtimes.graph import transformer_graph
from detector.inference.runtimes.graph.transformer import layers_fit_for_int8
from tests.export.test_mobile import NEEDS_LITERT, NEEDS_NCNN
from tests.inference.models import tiny_vit
from tests.model.networks import spec_of, trained

CALIBRATION = pattern(64, 64, 4)


@pytest.fixture(scope="module")
def source():
    network = trained(spec_of("test_vit", width=16, depth=1))
    network.backbone = tiny_vit(depth=len(network.backbone.blocks))
    for head in network.heads():
        head.bias.data.zero_()  # scores near 0.25 show a difference that scores near 0 would hide
        head.weight.data.mul_(0.3)
    return Detector.from_network(network, torch.float32)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("model.onnx", {"nms": True}),
        ("model.onnx", {"fp16": True}),
        ("model.onnx", {"int8": True, "shape": 64}),
        ("model.xml", {"fp16": True}),
        ("model.xml", {"int8": True}),
        pytest.param("model.param", {"fp16": True}, marks=NEEDS_NCNN),
        pytest.param("model.tflite", {}, marks=NEEDS_LITERT),
    ],
)
def test_an_export_answers_like_its_source(source, name, options):
    exported = Detector.load(source.export(name, images=CALIBRATION, **options), precision="fp32")
    require_same(source.runtime, exported.runtime, [CALIBRATION], Difference(0.05, 0.1))


def test_int8_rounds_only_the_inputs_and_weights_of_linear_layers_after_the_first_block(source):
    nodes = onnx.load(source.export("model.onnx", int8=True, images=CALIBRATION).path).graph.node
    dequantised = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    products = [node for node in nodes if node.op_type == "MatMul"]
    block = [True, True, True, False, False, True, True, True]  # attention's own two products have no weights
    in_int8 = [set(node.input) <= dequantised for node in products]
    assert in_int8 == [False] * len(block) + block * 5
    rounded = {node.input[0] for node in nodes if node.op_type == "QuantizeLinear"}
    assert not rounded & {node.output[0] for node in products}


def test_smoothing_tames_an_outlying_channel_and_keeps_the_result():
    backbone, feed = tiny_vit(), {"normalised": torch.randn(1, 3, 64, 64).numpy()}
    block = backbone.blocks[1]
    block.norm1.weight.data[0] *= 100
    block.attn.qkv.weight.data[:, 0] /= 100
    block.norm1.weight.data[1] = block.norm1.bias.data[1] = 0  # an idle channel
    model = transformer_graph(backbone)
    smooth(model, [feed])
    model.graph.output.add(name=layers_fit_for_int8(model.graph)[0].input[0])
    *_, last_map, inputs = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    np.testing.assert_allclose(last_map, backbone(torch.from_numpy(feed["normalised"]))[-1].detach(), atol=1e-4)
    ranges = np.abs(inputs).max(axis=(0, 1))
    assert ranges.max() < 3 * np.median(ranges)


def test_darknet_is_refused(source, tmp_path):
    with pytest.raises(UserError, match="Darknet cannot express the timm backbone test_vit"):
        source.export("model.weights")
    assert not list(tmp_path.iterdir())
