"""An ONNX file, for ONNX Runtime, OpenVINO, OpenCV and TensorRT."""

import json
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import ModelProto, helper

from detector.export.base import Format, Request
from detector.export.onnx_nms import add_nms
from detector.inference.runtimes.graph import body_graph, whole_graph
from detector.inference.runtimes.metadata import to_metadata
from detector.model.spec import ModelSpec


def write(request: Request, path: Path) -> None:
    """Write the .onnx file `path`."""
    spec, nms = request.network.spec, request.nms
    body = body_graph(request.network)
    if request.precision == "fp16":
        body = _in_fp16(body)
    elif request.precision == "int8":
        body = _in_int8(body, spec, request.images)
    model = whole_graph(body, spec)
    metadata = to_metadata(spec, request.precision)
    if nms:
        add_nms(model, nms, spec.voting)
        metadata["nms"] = json.dumps({"conf": nms.conf, "nms_iou": nms.nms_iou, "max_det": nms.max_det})
    helper.set_model_props(model, metadata)
    path.write_bytes(model.SerializeToString())


def _in_fp16(body: ModelProto) -> ModelProto:
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    converted = OnnxModel(convert_float_to_float16(body, keep_io_types=True))
    converted.topological_sort()  # the converter puts its Cast nodes last
    return converted.model


def _in_int8(body: ModelProto, spec: ModelSpec, images: Sequence[np.ndarray]) -> ModelProto:
    """Quantise with QuantizeLinear and DequantizeLinear nodes, whose ranges come from the [H, W, 3] uint8 `images`."""
    from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

    mean, std = np.array([spec.mean, spec.std], np.float32)
    normalised = ((image.astype(np.float32) / 255 - mean) / std for image in images)
    feeds = ({body.graph.input[0].name: x.transpose(2, 0, 1)[None]} for x in normalised)

    class Reader(CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(feeds, None)

    maps = {output.name for output in body.graph.output}
    heads = [node.name for node in body.graph.node if node.output[0] in maps]  # 256 levels are too few for a box
    with TemporaryDirectory() as folder:
        source, target = Path(folder, "fp32.onnx"), Path(folder, "int8.onnx")
        onnx.save(body, source)

        quantize_static(
            source,
            target,
            Reader(),
            per_channel=True,
            activation_type=QuantType.QInt8,
            weight_type=QuantType.QInt8,
            nodes_to_exclude=heads,
        )
        return onnx.load(target)


FORMAT = Format((".onnx",), "onnxruntime", ("nms", "fp16", "int8", "shape"), write)
