"""Quantising an ONNX graph to int8 with ONNX Runtime's tools, in the form that TensorRT also accepts."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static
from onnxruntime.quantization.quant_utils import add_pre_process_metadata

from detector.export.smoothing import smooth
from detector.hardware import int8_sums_saturate
from detector.inference.runtimes.graph.transformer import layers_fit_for_int8, transformer_nodes
from detector.model.spec import ModelSpec

EARLY_FRACTION = 0.1  # of the layers. Rounding in the first ones does the most harm, and they hold few weights.


def in_int8(body: ModelProto, spec: ModelSpec, images: Sequence[np.ndarray]) -> ModelProto:
    """Return `body` with QuantizeLinear and DequantizeLinear nodes around most of its layers with weights.

    Args:
        body: from `body_graph`. It is changed.
        spec: that of its network.
        images: [H, W, 3] uint8 inputs. Each activation's range is the one that it takes on them.
    """
    options = {
        # TensorRT takes only signed values whose zero is at 0, and only biases in floating point.
        "ActivationSymmetric": True,
        "QuantizeBias": False,
        # ONNX Runtime's fast int8 convolution needs a quantised output. A depthwise layer that reads one loses too
        # much, because its channels differ widely in range. A linear layer is as fast with an output in fp32.
        "OpTypesToExcludeOutputQuantization": ["Conv", "MatMul"] if has_depthwise(body) else ["MatMul"],
    }
    input_name = body.graph.input[0].name
    smooth(body, iter(_Calibration(input_name, spec, images).get_next, None))
    add_pre_process_metadata(body)  # BatchNorm is folded already, which the quantiser otherwise asks for
    with TemporaryDirectory() as folder:
        source, target = Path(folder, "fp32.onnx"), Path(folder, "int8.onnx")
        onnx.save(body, source)
        quantize_static(
            source,
            target,
            _Calibration(input_name, spec, images),
            op_types_to_quantize=["Conv", "MatMul"],
            nodes_to_quantize=_layers_to_quantise(body.graph),
            per_channel=True,
            reduce_range=int8_sums_saturate(),  # weights of seven bits avoid that
            activation_type=QuantType.QInt8,
            weight_type=QuantType.QInt8,
            extra_options=options,
        )
        return onnx.load(target)


def has_depthwise(body: ModelProto) -> bool:
    """Return whether the graph has depthwise convolutions, as a MobileNet does. They lose much in int8."""
    return any(map(_is_depthwise, body.graph.node))


def _layers_to_quantise(graph: GraphProto) -> list[str]:
    weights = {tensor.name for tensor in graph.initializer}
    layers = [node for node in graph.node if node.op_type in ("Conv", "MatMul") and node.input[1] in weights]
    hidden = _read_by_layers(graph, layers)
    concatenated = {node.output[0] for node in graph.node if node.op_type == "Concat"}
    if in_transformer := {node.name for node in transformer_nodes(graph)}:
        layers = [*layers_fit_for_int8(graph), *(node for node in layers if node.name not in in_transformer)]
    else:
        layers = layers[int(EARLY_FRACTION * len(layers)) :]
    return [
        node.name
        for node in layers
        if not _is_depthwise(node)
        and node.output[0] in hidden  # 256 levels are too few for a box
        and node.input[0] not in concatenated  # OpenVINO miscomputes a concatenation that is quantised afterwards
    ]


def _read_by_layers(graph: GraphProto, layers: Sequence[NodeProto]) -> set[str]:
    """Return the tensors on which any of `layers` depends. The predictions are not among them."""
    names = {layer.input[0] for layer in layers}
    for node in reversed(graph.node):
        if names.intersection(node.output):
            names.update(node.input)
    return names


def _is_depthwise(node: NodeProto) -> bool:
    """Whether this is a convolution in groups, which nearly always means one group for each channel."""
    return any(attribute.name == "group" and attribute.i > 1 for attribute in node.attribute)


class _Calibration(CalibrationDataReader):
    """Gives the quantiser one normalised image at a time."""

    def __init__(self, input_name: str, spec: ModelSpec, images: Sequence[np.ndarray]) -> None:
        self.input_name = input_name
        self.mean, self.std = 255 * np.array([spec.mean, spec.std], np.float32)
        self.images: Iterator[np.ndarray] = iter(images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        image = next(self.images, None)
        if image is None:
            return None
        return {self.input_name: ((image - self.mean) / self.std).transpose(2, 0, 1)[None]}
