"""SmoothQuant, which prepares a transformer's linear layers for int8.

A few channels of such a layer's input are far larger than the rest, and would take up all 256 levels. Each channel is
therefore divided by a factor, and its weights are multiplied by the same. In fp32 the result does not change.
"""

from collections.abc import Iterable, Sequence
from copy import deepcopy

import numpy as np
import onnxruntime
from onnx import ModelProto, TensorProto, helper, numpy_helper

from detector.hardware import cores
from detector.inference.runtimes.graph.transformer import layers_fit_for_int8

SMALLEST = 1e-3  # of the largest range; a channel that calibration leaves idle must not be blown up


def smooth(body: ModelProto, feeds: Iterable[dict[str, np.ndarray]]) -> None:
    """Put a Mul node before each of a ViT's layers that will be quantised, and rescale its weights, in place.

    Queries, keys and values each get a node of their own. If they shared one, ONNX Runtime would leave them in fp32.

    Args:
        body: from `body_graph`.
        feeds: its inputs, one for each calibration image.
    """
    graph = body.graph
    layers = layers_fit_for_int8(graph)
    if not layers:
        return
    ranges = _channel_ranges(body, sorted({layer.input[0] for layer in layers}), feeds)
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for layer in layers:
        x, stored = layer.input[0], constants[layer.input[1]]
        weights = numpy_helper.to_array(stored)  # [inputs, outputs]
        factors = np.sqrt(_relative(ranges[x]) / _relative(np.abs(weights).max(axis=1)))
        stored.CopyFrom(numpy_helper.from_array(weights * factors[:, None], stored.name))
        smoothed, scales = f"{layer.name}_smoothed", f"{layer.name}_smoothing"
        graph.initializer.append(numpy_helper.from_array(1 / factors, scales))
        position = [node.name for node in graph.node].index(layer.name)
        layer.input[0] = smoothed
        graph.node.insert(position, helper.make_node("Mul", [x, scales], [smoothed], smoothed))


def _channel_ranges(
    body: ModelProto, names: Sequence[str], feeds: Iterable[dict[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    """Return the largest magnitude in each channel of the named [B, tokens, channels] tensors."""
    probed = deepcopy(body)
    probed.graph.output.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()
    session = onnxruntime.InferenceSession(probed.SerializeToString(), options, ["CPUExecutionProvider"])
    by_image = [[np.abs(x).max(axis=(0, 1)) for x in session.run(names, feed)] for feed in feeds]
    return {name: np.max(ranges, axis=0) for name, *ranges in zip(names, *by_image, strict=True)}


def _relative(ranges: np.ndarray) -> np.ndarray:
    """Return each range as a fraction of the largest, and no less than `SMALLEST`."""
    return np.maximum(ranges / (ranges.max() or 1), SMALLEST)
