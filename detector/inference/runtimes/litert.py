"""LiteRT, formerly TensorFlow Lite: the runtime of Android phones and many ARM boards."""

import struct
from pathlib import Path
from threading import Lock

import numpy as np

from detector.errors import UserError, optional_module
from detector.hardware import cores
from detector.inference.postprocess import Candidates
from detector.inference.runtimes.base import INPUT, OUTPUTS, Precision, Runtime
from detector.inference.runtimes.metadata import SPEC_KEY, stored_spec


class LiteRtRuntime(Runtime):
    """Runs the .tflite file at `path` on the CPU. `precision` is "auto" or "fp32"."""

    name = "LiteRT on cpu, fp32"

    def __init__(self, path: Path, precision: Precision = "auto") -> None:
        if precision not in ("auto", "fp32"):
            raise UserError(f"LiteRT computes in fp32, so precision={precision} does not work with {path}.")
        optional_module("ai_edge_litert", f"Running {path}", "ai-edge-litert")
        from ai_edge_litert.interpreter import Interpreter

        content = path.read_bytes()
        try:
            interpreter = Interpreter(model_content=content, num_threads=cores())
            self.spec = stored_spec(_metadata_entry(content, SPEC_KEY), path)
            self._run = interpreter.get_signature_runner()
        except (ValueError, RuntimeError, struct.error) as error:
            raise UserError(f"{path} is damaged, or is not a LiteRT model. Export it again.") from error
        self._lock = Lock()  # an interpreter runs one input at a time

    def __call__(self, images: np.ndarray, conf: float) -> list[Candidates]:
        with self._lock:
            answers = [self._run(**{INPUT: image[None]}) for image in images]
        return [Candidates(*(answer[name][0] for name in OUTPUTS)) for answer in answers]


def _metadata_entry(content: bytes, key: str) -> str | None:
    from ai_edge_litert.schema_py_generated import Model

    model = Model.GetRootAs(content)
    for entry in map(model.Metadata, range(model.MetadataLength())):
        if entry.Name() == key.encode():
            return model.Buffers(entry.Buffer()).DataAsNumpy().tobytes().decode()
    return None
