"""From a model's file to the runtime that suits it and the hardware. Only the libraries that it needs are imported."""

from __future__ import annotations

import os
import platform
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

from msgspec.structs import replace

from detector.console import say, warn
from detector.errors import UserError, nearest
from detector.files import BEST
from detector.hardware import best_device, fast_dtype
from detector.inference.runtimes import cache
from detector.inference.runtimes.agreement import pattern, require_same
from detector.inference.runtimes.base import Precision, Runtime
from detector.inference.runtimes.metadata import SPEC_KEY, stored_spec
from detector.model.spec import GRID, ModelSpec, Size, checked_size, height_and_width

if TYPE_CHECKING:
    from openvino import Model

    from detector.model.network import Network

RuntimeName = Literal["auto", "torch", "openvino", "onnxruntime"]
RUNTIMES_FOR = {".onnx": ("onnxruntime", "openvino"), ".xml": ("openvino",)}  # any of them runs the other files
IN_FOLDER = (BEST, "model.xml", "model.onnx", "model.weights")


@dataclass(frozen=True)
class Loading:
    """Which model to run, and how. conf/loading.yaml explains each key."""

    weights: Path
    cfg: Path | None = None
    names: Path | None = None
    size: Size | None = None
    letterbox: bool | None = None
    tile: int | None = None
    runtime: RuntimeName = "auto"
    device: str | None = None
    precision: Precision = "auto"

    def __post_init__(self) -> None:
        for key, choices in (("runtime", get_args(RuntimeName)), ("precision", get_args(Precision))):
            if (value := getattr(self, key)) not in choices:
                raise UserError(f"{key} cannot be {value}. {nearest(str(value), choices)}")
        if self.device and not re.fullmatch(r"cpu(:0)?|(cuda|mps)(:\d+)?", self.device):
            raise UserError(f"device cannot be {self.device}. Choose from cpu, cuda, cuda:N, mps.")
        if self.tile and self.tile < GRID:
            raise UserError(f"tile={self.tile} does not work: a tile has at least {GRID} pixels, or 0 for none.")
        if self.size is not None:
            checked_size(self.size)

    def adjusted(self, spec: ModelSpec) -> ModelSpec:
        given = {key: value for key in ("size", "letterbox", "tile") if (value := getattr(self, key)) is not None}
        return replace(spec, **given | ({"tile": None} if self.tile == 0 else {}))

    def file(self) -> Path:
        """`weights`, or the model inside it if it is a run's or an export's folder."""
        path = next(filter(Path.is_file, [self.weights, *(self.weights / name for name in IN_FOLDER)]), None)
        if path is None:
            raise UserError(f"There is no model at {self.weights}. A run's folder holds its model as best.ckpt.")
        if path.suffix != ".weights" and (self.cfg or self.names):
            raise UserError(f"cfg= and names= are for Darknet's .weights files; {path} describes itself.")
        return path

    def network(self) -> Network:
        from detector.model.checkpoint import load_network
        from detector.model.darknet_files import load_darknet

        if (path := self.file()).suffix in RUNTIMES_FOR:
            raise UserError(f"{path} is an export already. Give the checkpoint or Darknet weights that it came from.")
        return load_darknet(path, self.cfg, self.names) if path.suffix == ".weights" else load_network(path)


class Loaded(NamedTuple):
    spec: ModelSpec
    runtime: Runtime
    faster: Callable[[], Runtime] | None = None  # makes a runtime that is worth its set-up for many pictures


def load(options: Loading, at_once: bool = False) -> Loaded:
    """With runtime=auto on a CPU, start with whatever is ready soonest, unless the fastest is wanted `at_once`."""
    path = options.file()
    if options.runtime not in ("auto", *RUNTIMES_FOR.get(path.suffix, [options.runtime])):
        raise UserError(f"runtime={options.runtime} cannot run {path}. {nearest('', RUNTIMES_FOR[path.suffix])}")
    if options.runtime == "onnxruntime" and options.precision not in ("auto", "fp32"):
        raise UserError(f"runtime=onnxruntime computes in fp32. For precision={options.precision}, use runtime=auto.")
    loaded = (_load_export if path.suffix in RUNTIMES_FOR else _load_network)(path, options, at_once)
    return loaded._replace(spec=options.adjusted(loaded.spec))


def _load_export(path: Path, options: Loading, at_once: bool) -> Loaded:
    if path.suffix == ".onnx" and options.runtime != "openvino":
        device = _onnx_device(options)
        settled = options.runtime == "onnxruntime" or device != "cpu"
        if settled or (options.precision in ("auto", "fp32") and not at_once):
            from detector.inference.runtimes.ort import OnnxRuntime

            runtime = OnnxRuntime(path, device)
            faster = None if settled else lambda: _openvino(path, options).runtime
            return Loaded(stored_spec(runtime.metadata.get(SPEC_KEY), path), runtime, faster)
    elif options.device and _device(options) != "cpu":
        warn(f"OpenVINO runs on the CPU, not on {options.device}.")
    return _openvino(path, options)


def _load_network(path: Path, options: Loading, at_once: bool) -> Loaded:
    if options.runtime == "onnxruntime":
        from detector.inference.runtimes.graph import to_onnx
        from detector.inference.runtimes.ort import OnnxRuntime

        network = options.network()
        return Loaded(network.spec, OnnxRuntime(to_onnx(network), _onnx_device(options)))
    if options.runtime != "openvino" and ((device := _device(options)) != "cpu" or options.runtime == "torch"):
        network = options.network()
        return Loaded(network.spec, _pytorch(network, device, options.precision))

    entry = cache.entry_for(_files(path, options))
    if cache.use(entry):
        try:
            return _openvino(entry, options)
        except UserError:
            cache.drop(entry)
    network = options.network()
    faster = partial(_converted, network, entry, options)
    if at_once or options.runtime == "openvino":
        return Loaded(network.spec, faster())
    return Loaded(
        network.spec, _pytorch(network, "cpu", "fp32" if options.precision == "auto" else options.precision), faster
    )


def _files(path: Path, options: Loading) -> list[Path]:
    """Every file that may go into the model."""
    if path.suffix != ".weights":
        return [path]
    cfg = options.cfg or path.with_suffix(".cfg")
    names = [options.names] if options.names else [path.with_suffix(".names"), cfg.with_suffix(".names")]
    if not all(file.is_file() for file in (cfg, options.names) if file):
        options.network()  # it says which one is missing
    return [path, cfg, *filter(Path.is_file, names)]


def _device(options: Loading) -> str:
    if options.device:
        return options.device.replace("cpu:0", "cpu")
    # Asking torch takes a second or more, so look for a sign of a GPU first.
    possible = platform.system() == "Darwin" or os.path.exists("/dev/kfd") or shutil.which("nvidia-smi")
    return str(best_device()) if possible else "cpu"


def _onnx_device(options: Loading) -> str:
    if options.device and _device(options) == "cpu":
        return "cpu"
    from detector.inference.runtimes.ort import has_cuda

    if has_cuda():
        return options.device or "cuda"
    if options.device:
        warn(f"ONNX files run on the CPU here, not on {options.device}. For CUDA, install onnxruntime-gpu.")
    return "cpu"


def _pytorch(network: Network, name: str, precision: Precision) -> Runtime:
    import torch

    from detector.inference.runtimes.pytorch import DTYPES, CudaGraphRuntime, TorchRuntime

    device = torch.device(name)
    if device.type != "cpu" and (device.index or 0) >= torch.get_device_module(device).device_count():
        raise UserError(f"PyTorch finds no device {name} on this machine. Try device=cpu.")
    # Without gradients to underflow, fp16 is as fast as bf16 on a GPU, and eight times as exact.
    native = torch.float16 if device.type == "cuda" else fast_dtype(device)
    runtime = CudaGraphRuntime if device.type == "cuda" else TorchRuntime
    return runtime(network.to(device), DTYPES.get(precision, native))


def _openvino(path: Path, options: Loading) -> Loaded:
    from detector.inference.runtimes import ov

    model, spec = ov.read(path)
    return Loaded(spec, _openvino_runtime(model, spec, options))


def _openvino_runtime(model: Model, spec: ModelSpec, options: Loading) -> Runtime:
    from detector.inference.runtimes.ov import ANY, OpenVinoRuntime

    spec = options.adjusted(spec)
    return OpenVinoRuntime(model, options.precision, ANY if spec.letterbox else height_and_width(spec.size))


def _converted(network: Network, entry: Path, options: Loading) -> Runtime:
    from detector.inference.runtimes import ov
    from detector.inference.runtimes.graph import to_onnx

    say("Converting the model for OpenVINO. This happens once.")
    try:
        model = ov.from_onnx(to_onnx(network), network.spec)
        require_same(_pytorch(network, "cpu", "fp32"), ov.OpenVinoRuntime(model, "fp32"), [pattern(4 * GRID, 5 * GRID)])
    except (RuntimeError, UserError) as error:
        problem = f"OpenVINO cannot run this network ({str(error).strip().splitlines()[0].rstrip('.')})."
        if options.runtime == "openvino":
            raise UserError(f"{problem} Use runtime=torch.") from error
        warn(f"{problem} PyTorch runs it instead; runtime=torch skips this attempt.")
        return _pytorch(network, "cpu", options.precision)
    cache.store(entry, partial(ov.save, model))
    return _openvino_runtime(model, network.spec, options)
