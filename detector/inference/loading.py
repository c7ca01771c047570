"""Open a model's file in the runtime that suits the file and the hardware.

The runtime and its precision are chosen once, and the whole model is read into memory. Each library is imported only
when it is needed, because importing takes longer than finding the objects in a picture.
"""

from __future__ import annotations

import os
import platform
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Literal, NamedTuple, NoReturn, get_args

from msgspec import structs

from detector.console import say, warn
from detector.errors import UserError, nearest
from detector.files import BEST
from detector.hardware import best_device, fast_dtype
from detector.inference.runtimes import cache
from detector.inference.runtimes.agreement import pattern, require_same
from detector.inference.runtimes.base import Precision, Runtime
from detector.inference.runtimes.metadata import SPEC_KEY, stored_spec
from detector.model.published import PUBLISHED, download
from detector.model.spec import GRID, ModelSpec, Size, checked_size, height_and_width

if TYPE_CHECKING:
    from openvino import Model

    from detector.model.network import Network

RuntimeName = Literal["auto", "torch", "openvino", "onnxruntime", "ncnn", "litert"]
# The runtimes that can run each type of export, the fastest first. Any other file holds a PyTorch network.
EXPORT_RUNTIMES: dict[str, tuple[RuntimeName, ...]] = {
    ".onnx": ("openvino", "onnxruntime"),
    ".xml": ("openvino",),
    ".param": ("ncnn",),
    ".tflite": ("litert",),
}
NETWORK_RUNTIMES: tuple[RuntimeName, ...] = ("openvino", "torch", "onnxruntime")
NAMES_IN_FOLDER = (BEST, *(f"model{suffix}" for suffix in (*EXPORT_RUNTIMES, ".weights")))


@dataclass(frozen=True)
class Loading:
    """Which model to run, and how. `Detector.load` and conf/loading.yaml explain each field."""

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
        if self.runtime == "onnxruntime" and self.precision not in ("auto", "fp32"):
            raise UserError(f"runtime=onnxruntime computes in fp32. For precision={self.precision}, use runtime=auto.")

    def adjusted(self, spec: ModelSpec) -> ModelSpec:
        """Return `spec` with the size, letterbox and tile that were asked for in place of its own."""
        given = {key: value for key in ("size", "letterbox", "tile") if (value := getattr(self, key)) is not None}
        if self.tile == 0:
            given["tile"] = None
        if spec.fixed and height_and_width(given.get("size", spec.size)) != height_and_width(spec.size):
            raise UserError(f"{self.weights} takes only size={spec.size}. For another size, export the model again.")
        return structs.replace(spec, **given)

    def file(self) -> Path:
        """Return the model's file: `weights` itself, or the model inside it if it is a run's or an export's folder."""
        places = [self.weights, *(self.weights / name for name in NAMES_IN_FOLDER)]
        path = next(filter(Path.is_file, places), None)
        if path is None and str(self.weights) in PUBLISHED:
            path = download(str(self.weights))
        if path is None:
            raise UserError(f"There is no model at {self.weights}. A run's folder holds its model as best.ckpt.")
        if path.suffix != ".weights" and (self.cfg or self.names):
            raise UserError(f"cfg= and names= are for Darknet's .weights files; {path} describes itself.")
        return path

    def network(self) -> Network:
        """Read the PyTorch network from a checkpoint or from Darknet weights."""
        from detector.model.checkpoint import load_network
        from detector.model.darknet_files import load_darknet

        path = self.file()
        if path.suffix in EXPORT_RUNTIMES:
            _refuse_export(path)
        return load_darknet(path, self.cfg, self.names) if path.suffix == ".weights" else load_network(path)


class Loaded(NamedTuple):
    """A model that is ready to run, and that no longer depends on any file."""

    spec: ModelSpec
    runtime: Runtime
    network: Callable[[], Network]  # gives the PyTorch network, for exporting


def load(options: Loading) -> Loaded:
    """Open a model. How it runs depends only on `options` and the hardware, never on the pictures to come."""
    path = options.file()
    runtimes = EXPORT_RUNTIMES.get(path.suffix, NETWORK_RUNTIMES)
    if options.runtime not in ("auto", *runtimes):
        raise UserError(f"runtime={options.runtime} cannot run {path}. {nearest('', runtimes)}")
    opener = _open_export if path.suffix in EXPORT_RUNTIMES else _open_network
    loaded = opener(path, options)
    return loaded._replace(spec=options.adjusted(loaded.spec))


def _open_export(path: Path, options: Loading) -> Loaded:
    runtimes = EXPORT_RUNTIMES[path.suffix]
    name = runtimes[0] if options.runtime == "auto" else options.runtime
    if options.runtime == "auto" and "onnxruntime" in runtimes and _onnx_device(options) != "cpu":
        name = "onnxruntime"
    spec, runtime = EXPORT_OPENERS[name](path, options)
    if options.device and _device(options) != "cpu" and " on cpu" in runtime.name:
        advice = " For CUDA, install onnxruntime-gpu." if "onnxruntime" in runtimes else ""
        warn(f"{path} runs on the CPU, not on {options.device}.{advice}")
    return Loaded(spec, runtime, partial(_refuse_export, path))


def _open_network(path: Path, options: Loading) -> Loaded:
    if options.runtime == "onnxruntime":
        from detector.inference.runtimes.graph import to_onnx
        from detector.inference.runtimes.ort import OnnxRuntime

        network = options.network()
        return Loaded(network.spec, OnnxRuntime(to_onnx(network), _onnx_device(options)), lambda: network)
    device = "cpu" if options.runtime == "openvino" else _device(options)
    if options.runtime == "torch" or device != "cpu":
        network = options.network()
        return Loaded(network.spec, _pytorch(network, device, options.precision), lambda: network)

    contents = _contents(path, options)
    entry = cache.entry_for(contents.values())
    if cache.use(entry):
        try:
            return Loaded(*_open_openvino(entry, options), partial(_network_from, contents))
        except UserError:
            cache.drop(entry)  # it is damaged, so convert the model again
    network = options.network()
    # A running training may have replaced the file since it was hashed. That network must not take the old one's entry.
    unchanged = _contents(path, options) == contents
    return Loaded(network.spec, _converted(network, options, entry if unchanged else None), lambda: network)


def _contents(path: Path, options: Loading) -> dict[str, bytes]:
    """Read the files that make up a network, by their usual suffixes. `Loading.network` reports a missing one."""
    if path.suffix != ".weights":
        return {".ckpt": path.read_bytes()}
    cfg = options.cfg or path.with_suffix(".cfg")
    beside = filter(Path.is_file, [path.with_suffix(".names"), cfg.with_suffix(".names")])
    files = {".weights": path, ".cfg": cfg, ".names": options.names or next(beside, None)}
    return {suffix: file.read_bytes() if file.is_file() else b"" for suffix, file in files.items() if file}


def _network_from(contents: dict[str, bytes]) -> Network:
    """Build the network from what its files held when they were loaded. The first of them holds the weights."""
    with TemporaryDirectory() as folder:
        copies = {Path(folder, f"model{suffix}"): content for suffix, content in contents.items()}
        for path, content in copies.items():
            path.write_bytes(content)
        return Loading(next(iter(copies))).network()


def _refuse_export(path: Path) -> NoReturn:
    raise UserError(f"{path} is an export already. Give the checkpoint or Darknet weights that it came from.")


def _device(options: Loading) -> str:
    if options.device:
        return options.device.replace("cpu:0", "cpu")
    return str(best_device()) if _may_have_gpu() else "cpu"


def _may_have_gpu() -> bool:
    """Look for a sign of a GPU, since importing a library to ask it takes up to seconds."""
    return platform.system() == "Darwin" or os.path.exists("/dev/kfd") or shutil.which("nvidia-smi") is not None


def _onnx_device(options: Loading) -> str:
    may_use_cuda = options.device.startswith("cuda") if options.device else _may_have_gpu()
    if not may_use_cuda:
        return "cpu"
    from detector.inference.runtimes.ort import has_cuda

    return (options.device or "cuda") if has_cuda() else "cpu"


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


def _converted(network: Network, options: Loading, entry: Path | None) -> Runtime:
    """Convert a network for OpenVINO, check the conversion, and keep it in the cache's `entry`."""
    from detector.inference.runtimes import ov
    from detector.inference.runtimes.graph import to_onnx
    from detector.inference.runtimes.pytorch import DTYPES, TorchRuntime

    say("Converting the model for OpenVINO. This happens once.")
    try:
        model = ov.from_onnx(to_onnx(network), network.spec)
        source = TorchRuntime(network, DTYPES["fp32"], fold=False)
        require_same(source, ov.OpenVinoRuntime(model, "fp32"), [pattern(4 * GRID, 5 * GRID)])
    except (RuntimeError, UserError) as error:
        problem = f"OpenVINO cannot run this network ({str(error).strip().splitlines()[0].rstrip('.')})."
        if options.runtime == "openvino":
            raise UserError(f"{problem} Use runtime=torch.") from error
        warn(f"{problem} PyTorch runs it instead; runtime=torch skips this attempt.")
        return _pytorch(network, "cpu", options.precision)
    if entry:
        cache.store(entry, partial(ov.save, model))
    return _openvino_runtime(model, network.spec, options)


def _openvino_runtime(model: Model, spec: ModelSpec, options: Loading) -> Runtime:
    from detector.inference.runtimes.ov import ANY, OpenVinoRuntime

    spec = options.adjusted(spec)
    follows_picture = spec.letterbox and not (spec.centred or spec.fixed)
    return OpenVinoRuntime(model, options.precision, ANY if follows_picture else height_and_width(spec.size))


def _open_openvino(path: Path, options: Loading) -> tuple[ModelSpec, Runtime]:
    from detector.inference.runtimes import ov

    model, spec = ov.read(path)
    return spec, _openvino_runtime(model, spec, options)


def _open_onnxruntime(path: Path, options: Loading) -> tuple[ModelSpec, Runtime]:
    from detector.inference.runtimes.ort import OnnxRuntime

    runtime = OnnxRuntime(path, _onnx_device(options))
    return stored_spec(runtime.metadata.get(SPEC_KEY), path), runtime


def _open_ncnn(path: Path, options: Loading) -> tuple[ModelSpec, Runtime]:
    from detector.inference.runtimes.ncnn import NcnnRuntime

    runtime = NcnnRuntime(path, options.precision)
    return runtime.spec, runtime


def _open_litert(path: Path, options: Loading) -> tuple[ModelSpec, Runtime]:
    from detector.inference.runtimes.litert import LiteRtRuntime

    runtime = LiteRtRuntime(path, options.precision)
    return runtime.spec, runtime


# A new type of export is a function here, its name in `RuntimeName`, and its suffix in `EXPORT_RUNTIMES`.
EXPORT_OPENERS = {
    "openvino": _open_openvino,
    "onnxruntime": _open_onnxruntime,
    "ncnn": _open_ncnn,
    "litert": _open_litert,
}
