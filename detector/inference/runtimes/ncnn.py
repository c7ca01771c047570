"""ncnn, a small runtime for phones and ARM boards."""

import json
from pathlib import Path

import numpy as np

from detector.errors import UserError, optional_module
from detector.hardware import cores
from detector.inference.postprocess import Candidates
from detector.inference.runtimes.base import INPUT, OUTPUTS, Precision, Runtime
from detector.inference.runtimes.metadata import SPEC_KEY, stored_spec


class NcnnRuntime(Runtime):
    """Runs an ncnn export on the CPU.

    Args:
        path: its .param file. The .bin file of weights and the .json file of metadata lie beside that.
        precision: "auto" is fp32. "fp16" is faster on the ARM processors that have it, and also rounds the boxes.
    """

    def __init__(self, path: Path, precision: Precision = "auto") -> None:
        if precision == "bf16":
            raise UserError("ncnn would decode the boxes in bf16 too, which is pixels off. Use precision=fp16 or fp32.")
        self.ncnn = optional_module("ncnn", f"Running {path}", "ncnn")
        try:
            metadata = json.loads(path.with_suffix(".json").read_bytes())
            self.spec = stored_spec(json.dumps(metadata[SPEC_KEY]), path)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UserError(f"{path} lacks the .json file that `detector export` writes beside it.") from error
        self.net = self.ncnn.Net()
        options = self.net.opt
        options.num_threads = cores()
        options.use_vulkan_compute = False
        options.use_bf16_storage = False
        options.use_fp16_packed = options.use_fp16_storage = options.use_fp16_arithmetic = precision == "fp16"
        # Both return an error code, which is 0 for success.
        if self.net.load_param(str(path)) or self.net.load_model(str(path.with_suffix(".bin"))):
            raise UserError(f"{path} is damaged, or lacks its .bin file. Export it again.")
        self.name = "ncnn on cpu, fp16" if precision == "fp16" else "ncnn on cpu, fp32"

    def __call__(self, images: np.ndarray, conf: float) -> list[Candidates]:
        return [self._run(np.ascontiguousarray(image)) for image in images]

    def _run(self, image: np.ndarray) -> Candidates:
        height, width, _ = image.shape
        pixels = self.ncnn.Mat.from_pixels(image, self.ncnn.Mat.PixelType.PIXEL_RGB, width, height)
        extractor = self.net.create_extractor()
        extractor.input(INPUT, pixels)
        errors, outputs = zip(*map(extractor.extract, OUTPUTS), strict=True)
        if any(errors):
            raise UserError("ncnn cannot run this network. Export it in another format.")
        return Candidates(*(np.array(output) for output in outputs))
