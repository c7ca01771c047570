"""OpenVINO, which is the fastest runtime on a CPU."""

import os
from functools import cached_property
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Lock

import numpy as np
import openvino as ov

from detector.errors import UserError
from detector.hardware import cores
from detector.inference.postprocess import Candidates
from detector.inference.runtimes.base import OUTPUTS, Precision, Runtime, require_finite
from detector.inference.runtimes.metadata import PRECISION_KEY, SPEC_KEY, stored_precision, stored_spec, to_metadata
from detector.model.spec import ModelSpec

METADATA = "framework"  # the section where OpenVINO also puts an ONNX file's metadata
TYPES: dict[Precision, ov.Type] = {"fp32": ov.Type.f32, "bf16": ov.Type.bf16, "fp16": ov.Type.f16}
ANY = (-1, -1)  # as a shape: any height and width
MAX_STREAMS = 8
SMALL_MODEL_BYTES = 4_000_000  # a network below this size is no faster in bf16, only less exact

core = ov.Core()
core.set_property({"ENABLE_MMAP": False})  # a mapped .bin file would change the model if it were overwritten
_first_use = Lock()


def read(path: Path) -> tuple[ov.Model, ModelSpec]:
    """Read an exported model and its spec from an OpenVINO .xml file or an ONNX file."""
    try:
        model = core.read_model(path)
    except RuntimeError as error:
        lacks = " lacks its .bin file," if path.suffix == ".xml" else ""
        raise UserError(f"{path} is damaged,{lacks} or is not a model. Export it again.") from error
    require_finite((op.data for op in model.get_ops() if isinstance(op, ov.op.Constant)), path)
    return model, stored_spec(_metadata(model).get(SPEC_KEY), path)


def from_onnx(graph: bytes, spec: ModelSpec, precision: str = "fp32") -> ov.Model:
    """Convert a serialised ONNX graph, and give it the metadata of `spec` and `precision`."""
    model = core.read_model(graph)
    for key, value in to_metadata(spec, precision).items():
        model.set_rt_info(value, [METADATA, key])
    return model


def save(model: ov.Model, path: Path, fp16: bool = False) -> None:
    """Write a .xml file and its .bin file. `fp16` halves the size of the weights."""
    try:
        ov.save_model(model, path, compress_to_fp16=fp16)
    except RuntimeError as error:
        raise UserError(f"Cannot write {path}. Check that its folder is writable, and the disk not full.") from error


def _metadata(model: ov.Model) -> dict[str, str]:
    keys = [key for key in (SPEC_KEY, PRECISION_KEY) if model.has_rt_info([METADATA, key])]
    return {key: model.get_rt_info([METADATA, key]).astype(str) for key in keys}


def _native_precision() -> Precision:
    native = core.get_property("CPU", "INFERENCE_PRECISION_HINT")
    return next((name for name, kind in TYPES.items() if kind == native), "fp32")


class OpenVinoRuntime(Runtime):
    """Runs a model on the CPU. OpenVINO keeps whatever follows the last convolutions in fp32, so boxes are exact.

    Args:
        model: from `read` or `from_onnx`.
        precision: of the convolutions. "auto" is the processor's native one, or fp32 for a tiny or int8 model.
        shape: the height and width of every input, if they are known. That is a tenth faster for a small network.
        streams: how many pictures are processed at once. One for each core gives the highest throughput.
    """

    def __init__(
        self, model: ov.Model, precision: Precision = "auto", shape: tuple[int, int] = ANY, streams: int = 1
    ) -> None:
        self.model = ov.Model([model.output(name) for name in OUTPUTS], model.get_parameters())
        operations = self.model.get_ops()
        size = sum(op.get_byte_size() for op in operations if isinstance(op, ov.op.Constant))
        if precision == "auto":
            # The layers that an int8 export leaves in floating point are those that suffer most from rounding.
            exact = size <= SMALL_MODEL_BYTES or stored_precision(_metadata(model)) == "int8"
            precision = "fp32" if exact else _native_precision()
        self.precision: Precision = precision
        quantised = any(op.get_type_name() == "FakeQuantize" for op in operations)
        self.name = f"OpenVINO on cpu, {'int8' if quantised else self.precision}"
        self.shape, self.streams = shape, streams
        self._idle: SimpleQueue[ov.InferRequest] = SimpleQueue()
        self._lock = Lock()
        self._used = False

    def __call__(self, images: np.ndarray, conf: float) -> list[Candidates]:
        if self._used:
            return self._run(images)
        # The bindings set up their NumPy support on first use. Two threads there at once deadlock on the GIL.
        with _first_use:
            answers, self._used = self._run(images), True
        return answers

    def _run(self, images: np.ndarray) -> list[Candidates]:
        try:
            request = self._idle.get_nowait()
        except Empty:
            with self._lock:
                request = self._compiled.create_infer_request()
        answers = []
        for image in images:
            if self.streams == 1:  # on this thread, which saves waking another
                request.infer(image[None], share_inputs=True, share_outputs=True)
            else:  # in whichever stream is free
                request.start_async(image[None], share_inputs=True)
                request.wait()
            answers.append(Candidates(*(tensor.data[0].copy() for tensor in request.output_tensors)))
        self._idle.put(request)
        return answers

    def for_many(self) -> Runtime:
        return self._for_many

    @cached_property
    def _for_many(self) -> Runtime:
        return OpenVinoRuntime(self.model, self.precision, self.shape, min(cores(), MAX_STREAMS))

    @cached_property
    def _compiled(self) -> ov.CompiledModel:
        model = self.model.clone()
        model.reshape([1, *self.shape, 3])
        settings = {
            "INFERENCE_PRECISION_HINT": TYPES[self.precision],
            "NUM_STREAMS": str(self.streams),
            "ENABLE_CPU_PINNING": False,  # pinned threads would wait for a core that is busy decoding a picture
        }
        if cores() < (os.cpu_count() or 1):  # by itself it would count the cores of a container's host
            settings["INFERENCE_NUM_THREADS"] = str(cores())
        return core.compile_model(model, "CPU", settings)
