"""ONNX Runtime, which starts quickest, and which can run an ONNX file on a GPU."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from detector.errors import UserError
from detector.hardware import cores
from detector.inference.postprocess import Candidates
from detector.inference.runtimes.base import INPUT, OUTPUTS, Runtime, require_finite
from detector.inference.runtimes.metadata import stored_precision

CUDA = "CUDAExecutionProvider"
FATAL_ONLY = 4  # the logging level; every error is raised as an exception anyway
GPU_BATCH = 16
# From onnx.proto: ModelProto.graph, GraphProto.initializer, and TensorProto's data_type, float_data and raw_data.
GRAPH_FIELD, WEIGHTS_FIELD, TYPE_FIELD, DATA_FIELDS = 7, 5, 2, (4, 9)
FLOAT_TYPES = {1: "<f4", 10: "<f2"}


def has_cuda() -> bool:
    """Return whether the installed ONNX Runtime is a build for NVIDIA GPUs."""
    return CUDA in onnxruntime.get_available_providers()


class OnnxRuntime(Runtime):
    """Runs an ONNX graph in the precision that it was written in.

    Args:
        model: the graph's file, or its bytes.
        device: cpu, cuda or cuda:N.
    """

    def __init__(self, model: Path | bytes, device: str = "cpu") -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = FATAL_ONLY
        options.intra_op_num_threads = cores()
        # Between runs, the threads that decode pictures need the cores.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # Without this, int8 sums can overflow on x86 processors that lack the VNNI instructions.
        options.add_session_config_entry("session.x64quantprecision", "1")
        gpu = [(CUDA, {"device_id": device.partition(":")[2] or "0"})] if device.startswith("cuda") else []
        try:
            self.session = onnxruntime.InferenceSession(model, options, [*gpu, "CPUExecutionProvider"])
        except Exception as error:  # its errors have no common base class
            what = model if isinstance(model, Path) else "The converted model"
            raise UserError(f"{what} is damaged, or is not an ONNX model. Export it again.") from error
        if isinstance(model, Path):
            require_finite(_weights(model), model)
        self.metadata = self.session.get_modelmeta().custom_metadata_map
        on_gpu = CUDA in self.session.get_providers()
        self.one_at_a_time = self.session.get_inputs()[0].shape[0] == 1
        self.batch = GPU_BATCH if on_gpu and not self.one_at_a_time else 1
        self.name = f"ONNX Runtime on {device if on_gpu else 'cpu'}, {stored_precision(self.metadata)}"

    def __call__(self, images: np.ndarray, conf: float) -> list[Candidates]:
        batches = images[:, None] if self.one_at_a_time else [images]
        outputs = (self.session.run(OUTPUTS, {INPUT: batch}) for batch in batches)
        return [Candidates(*answer) for boxes, scores in outputs for answer in zip(boxes, scores, strict=True)]


def _weights(path: Path) -> Iterator[np.ndarray]:
    """Yield an ONNX file's floating-point weights, which ONNX Runtime does not show.

    This reads the file without its schema, because importing `onnx` takes longer than predicting a picture.
    """
    [graph] = _fields(path.read_bytes())[GRAPH_FIELD]
    for tensor in map(_fields, _fields(graph)[WEIGHTS_FIELD]):
        dtype = FLOAT_TYPES.get(tensor[TYPE_FIELD][0])
        if dtype:
            yield from (np.frombuffer(data, dtype) for field in DATA_FIELDS for data in tensor[field])


def _fields(message: bytes) -> dict[int, list[Any]]:
    fields = defaultdict(list)
    for field in UnknownFieldSet(Empty.FromString(message)):
        fields[field.field_number].append(field.data)
    return fields
