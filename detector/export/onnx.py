"""An ONNX file, for ONNX Runtime, OpenVINO, OpenCV and TensorRT."""

import json
from pathlib import Path

from onnx import ModelProto, helper

from detector.export.base import Format, Request
from detector.export.onnx_nms import add_nms
from detector.inference.runtimes.graph import body_graph, whole_graph
from detector.inference.runtimes.metadata import to_metadata


def write(request: Request, path: Path) -> None:
    """Write the .onnx file `path`."""
    spec, nms = request.network.spec, request.nms
    body = body_graph(request.network)
    if request.precision == "fp16":
        body = _in_fp16(body)
    elif request.precision == "int8":
        from detector.export.onnx_int8 import in_int8

        body = in_int8(body, spec, request.images)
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


FORMAT = Format((".onnx",), "onnxruntime", ("nms", "fp16", "int8", "shape"), write)
