from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, numpy_helper

from detector import Detector, UserError
from detector.hardware import int8_sums_saturate
from detector.inference.runtimes.agreement import EVERY_PRIOR, Difference, pattern, require_same
from detector.inference.runtimes.ort import OnnxRuntime
from tests.inference.models import assert_same, photo, small_network
from tests.model.networks import spec_of, trained

CALIBRATION = pattern(96, 128, 6)
INT8_TOLERANCE = 0.15 if int8_sums_saturate() else 0.1  # there the weights have seven bits


def test_a_fixed_shape_takes_pictures_of_any_shape_one_at_a_time(checkpoint):
    source = Detector.load(checkpoint, precision="fp32")
    path = source.export("model.onnx", shape=[96, 128], nms=True).path
    [images] = onnx.load(path).graph.input
    assert [side.dim_value for side in images.type.tensor_type.shape.dim] == [1, 96, 128, 3]
    tall = photo(48, 96)
    padded = np.pad(tall, [(0, 0), (0, 80), (0, 0)], constant_values=114)
    for runtime in ("onnxruntime", "openvino"):
        exported = Detector.load(path, runtime=runtime)
        assert_same(exported.predict([photo(), photo(index=1)]), source.predict([photo(), photo(index=1)]))
        [ours], [theirs] = exported.predict(tall), source.predict(padded)
        assert len(ours)
        np.testing.assert_allclose(ours.scores, theirs.scores[theirs.boxes[:, 0] < 48], atol=1e-4)
    with pytest.raises(UserError, match=r"takes only size=\(96, 128\)"):
        Detector.load(path, size=160)


@pytest.mark.parametrize("backbone", ["test_efficientnet", "mobilenetv3_small_050"])
def test_opencv_runs_a_fixed_shape(backbone):
    source = Detector.from_network(trained(spec_of(backbone, width=16, depth=1)), torch.float32)
    net = cv2.dnn.readNetFromONNX(str(source.export("model.onnx", shape=(64, 96)).path))
    net.setInput(image := pattern(64, 96))
    for [theirs], ours in zip(net.forward(["boxes", "scores"]), source.runtime(image, EVERY_PRIOR)[0], strict=True):
        np.testing.assert_allclose(theirs, ours, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("options", [{}, {"shape": 128, "nms": True}, {"fp16": True}, {"int8": True, "nms": True}])
def test_the_graph_keeps_tensorrts_rules(checkpoint, options):
    path = Detector.load(checkpoint, runtime="torch").export("model.onnx", images=CALIBRATION, **options).path
    onnx.checker.check_model(path, full_check=True)
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    assert [node.op_type for node in graph.node if "images" in node.input] == ["Cast"]
    types = {value.type.tensor_type.elem_type for value in graph.value_info} | {t.data_type for t in graph.initializer}
    assert not types & {TensorProto.UINT8, TensorProto.DOUBLE}
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    zero_points = [constants[node.input[2]] for node in graph.node if node.op_type == "DequantizeLinear"]
    assert bool(zero_points) == ("int8" in options)
    assert all(point.dtype == np.int8 and not point.any() for point in zero_points)


@pytest.mark.parametrize(
    ("precision", "most_bytes", "tolerance"), [("fp16", 0.6, 0.01), ("int8", 0.45, INT8_TOLERANCE)]
)
def test_fewer_bits_give_a_smaller_file_and_nearly_the_same_answers(precision, most_bytes, tolerance, capfd):
    source = Detector.from_network(trained(spec_of("test_resnet", width=64, depth=1)), torch.float32)
    whole = source.export("whole.onnx").path
    small = source.export("small.onnx", images=CALIBRATION, **{precision: True}).path
    assert not capfd.readouterr().err
    assert small.stat().st_size < most_bytes * whole.stat().st_size
    assert OnnxRuntime(small).name.endswith(precision)
    for runtime in ("onnxruntime", "openvino"):
        exported = Detector.load(small, runtime=runtime, precision="fp32")
        require_same(source.runtime, exported.runtime, [CALIBRATION], Difference(tolerance, tolerance))


def test_depthwise_convolutions_stay_in_floating_point_in_both_formats():
    source = Detector.from_network(trained(spec_of("test_efficientnet", width=16, depth=1)), torch.float32)
    graph = onnx.load(source.export("model.onnx", int8=True, images=CALIBRATION).path).graph
    floats = {tensor.name for tensor in graph.initializer}
    convs = [node for node in graph.node if node.op_type == "Conv"]
    depthwise = [node for node in convs if onnx.helper.get_node_attr_value(node, "group") > 1]
    assert depthwise
    assert all(node.input[1] in floats for node in depthwise)
    converted = Detector.load(source.export("model.xml", int8=True, images=CALIBRATION)).runtime
    assert converted.name.endswith("int8")
    require_same(OnnxRuntime(Path("model.onnx")), converted, [CALIBRATION], Difference(0.01, 0.02))


def test_fp16_still_decodes_in_fp32():
    network = small_network(size=2048)
    for head in network.heads():
        head.weight.data.zero_()  # so that only decoding can err
    source, image = Detector.from_network(network, torch.float32), pattern(32, 2048)
    exported = OnnxRuntime(source.export("model.onnx", fp16=True, shape=(32, 2048)).path)
    np.testing.assert_allclose(exported(image, 0)[0].boxes, source.runtime(image, 0)[0].boxes, atol=0.01)
