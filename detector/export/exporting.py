"""Exporting a model: write it in a temporary folder, check it there, and only then move it to `out`."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np
from msgspec import structs

from detector.errors import UserError, nearest
from detector.export import darknet, litert, ncnn, onnx, openvino
from detector.export.base import Format, Request
from detector.export.check import CHECKED_IMAGES, check
from detector.files import new_folder
from detector.inference.postprocess import Postprocess
from detector.inference.preprocess import prepare
from detector.inference.sources import Picture, warn_and_skip
from detector.model.network import Network
from detector.model.spec import ModelSpec, checked_size, height_and_width

FormatName = Literal["onnx", "openvino", "ncnn", "litert", "darknet"]
FORMATS: dict[str, Format] = {
    "onnx": onnx.FORMAT,
    "openvino": openvino.FORMAT,
    "ncnn": ncnn.FORMAT,
    "litert": litert.FORMAT,
    "darknet": darknet.FORMAT,
}
CALIBRATION_IMAGES = 300


@dataclass(frozen=True)
class ExportOptions:
    """What to write, and where. `Detector.export` explains each field."""

    out: Path | None = None
    format: FormatName | None = None
    nms: Postprocess | None = None
    int8: bool = False
    fp16: bool = False
    shape: int | tuple[int, ...] | None = None


@dataclass(frozen=True)
class Exported:
    """A finished export. It can be used wherever a path can."""

    path: Path  # the file to give as `weights`
    check: str  # how close it is to its source

    def __fspath__(self) -> str:
        return str(self.path)


def export(network: Network, spec: ModelSpec, options: ExportOptions, pictures: Iterable[Picture] = ()) -> Exported:
    """Write a model, after checking it against its source. A failed export leaves no file behind.

    Args:
        network: on any device. It is not changed.
        spec: the network's own, but perhaps with another size, letterbox or tile.
        options: the format and its settings.
        pictures: like those that the model will see. They calibrate int8, and the check uses the first few.
    """
    name = _format_name(options)
    file_format, out = FORMATS[name], options.out
    file = out if out and out.suffix == file_format.suffixes[0] else None  # otherwise `out` is a folder
    if file:
        _refuse_to_overwrite([file.with_suffix(suffix) for suffix in file_format.suffixes])
    request = _request(network, _with_shape(spec, options.shape, file_format.always_fixed), options, pictures)

    try:
        with TemporaryDirectory() as staging:
            staged = Path(staging, file.name if file else f"model{file_format.suffixes[0]}")
            try:
                file_format.write(request, staged)
            except RuntimeError as error:
                reason = str(error).strip().partition("\n")[0]
                raise UserError(f"format={name} cannot express this network: {reason}") from error
            outcome = check(request, staged, file_format.runtime)
            folder = file.parent if file else new_folder(out, "export")
            _publish([staged.with_suffix(suffix) for suffix in file_format.suffixes], folder)
    except OSError as error:
        raise UserError(f"Cannot write {out or 'the export'}: {error.strerror}. No part of it was kept.") from error
    return Exported(folder / staged.name, outcome)


def _format_name(options: ExportOptions) -> str:
    """Return the format that the options name or imply, if it supports them all."""
    suffix = options.out.suffix if options.out else None
    implied = next((name for name, entry in FORMATS.items() if entry.suffixes[0] == suffix), None)
    name = options.format or implied or ("openvino" if options.int8 and not options.nms else "onnx")
    if name not in FORMATS:
        raise UserError(f"format cannot be {name}. {nearest(name, FORMATS)}")
    if implied not in (None, name):
        wanted = FORMATS[name].suffixes[0]
        raise UserError(f"format={name} does not fit out={options.out}. Name a {wanted} file, or a folder.")
    if options.int8 and options.fp16:
        raise UserError("Choose either int8=true or fp16=true.")
    for key in ("nms", "int8", "fp16", "shape"):
        if getattr(options, key) and key not in FORMATS[name].options:
            supporting = " or ".join(other for other, entry in FORMATS.items() if key in entry.options)
            raise UserError(f"{key}= is for format={supporting}, not {name}.")
    return name


def _with_shape(spec: ModelSpec, shape: int | tuple[int, ...] | None, always_fixed: bool) -> ModelSpec:
    if shape is None:
        return structs.replace(spec, size=height_and_width(spec.size), fixed=True) if always_fixed else spec
    if not isinstance(shape, int) and len(shape) != 2:
        raise UserError(f"shape={list(shape)} does not work: it is a height and a width. Try shape=[256,320].")
    size = checked_size(shape if isinstance(shape, int) else (shape[0], shape[1]), "shape")
    return structs.replace(spec, size=height_and_width(size), fixed=True)


def _request(network: Network, spec: ModelSpec, options: ExportOptions, pictures: Iterable[Picture]) -> Request:
    images = list(islice(_network_inputs(pictures, spec), CALIBRATION_IMAGES if options.int8 else CHECKED_IMAGES))
    if options.int8 and not images:
        raise UserError("int8 needs pictures to calibrate on. Name a data set in data.root=, or a folder in source=.")
    network = deepcopy(network).cpu().float().eval()
    network.spec = spec
    nms = options.nms
    if nms and nms.conf is None:
        nms = replace(nms, conf=spec.conf)
    if options.int8:
        return Request(network, "int8", nms, images)
    return Request(network, "fp16" if options.fp16 else "fp32", nms, images)


def _network_inputs(pictures: Iterable[Picture], spec: ModelSpec) -> Iterator[np.ndarray]:
    for picture in pictures:
        try:
            yield from (view.pixels for view in prepare(picture, spec).views)
        except UserError as error:
            warn_and_skip(error)


def _refuse_to_overwrite(files: Sequence[Path]) -> None:
    existing = next(filter(Path.exists, files), None)
    if existing:
        raise UserError(f"{existing} exists, and results are never overwritten. Choose another out=.")


def _publish(files: Sequence[Path], folder: Path) -> None:
    """Put all the files in `folder`, or none. Copying may fail midway, so they get their names only afterwards."""
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".export-", dir=folder) as hidden, ExitStack() as undo:
        copies = [Path(shutil.copyfile(file, Path(hidden, file.name))) for file in files]
        for copy in reversed(copies):  # the file that users name appears last
            target = folder / copy.name
            target.touch(exist_ok=False)  # fails if another export has taken the name in the meantime
            undo.callback(target.unlink)
            copy.replace(target)
        undo.pop_all()
