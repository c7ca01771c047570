"""ONNX Runtime: the quickest to start, and the way to run an ONNX file on a GPU."""

from pathlib import Path

import numpy as np
import onnxruntime

from detector.errors import UserError
from detector.hardware import cores
from detector.inference.postprocess import Candidates
from detector.inference.runtimes.base import OUTPUTS, Runtime

CUDA = "CUDAExecutionProvider"
FATAL_ONLY = 4  # errors come as exceptions too
GPU_BATCH = 16


def has_cuda() -> bool:
    return CUDA in onnxruntime.get_available_providers()


class OnnxRuntime(Runtime):
    def __init__(self, model: Path | bytes, device: str = "cpu") -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = FATAL_ONLY
        options.intra_op_num_threads = cores()
        options.add_session_config_entry(
            "session.force_spinning_stop", "1"
        )  # between runs, the decoders need the cores
        gpu = [(CUDA, {"device_id": device.partition(":")[2] or "0"})] if device.startswith("cuda") else []
        try:
            self.session = onnxruntime.InferenceSession(model, options, [*gpu, "CPUExecutionProvider"])
        except Exception as error:  # its errors share no other base
            what = model if isinstance(model, Path) else "The converted model"
            raise UserError(f"{what} is damaged, or is not an ONNX model. Export it again.") from error
        self.metadata = self.session.get_modelmeta().custom_metadata_map
        on_gpu = CUDA in self.session.get_providers()
        self.batch = GPU_BATCH if on_gpu else 1
        self.name = f"ONNX Runtime on {device if on_gpu else 'cpu'}, fp32"

    def __call__(self, images: np.ndarray, conf: float) -> list[Candidates]:
        return list(map(Candidates, *self.session.run(OUTPUTS, {"images": images})))
