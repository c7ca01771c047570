"""Writing a model for other programs. Nothing reaches `out` before it was read back and compared with its source."""

import shutil
from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np
import torch

from detector.boxes.nms import overlaps
from detector.console import warn
from detector.errors import UserError, nearest
from detector.files import atomic, new_folder
from detector.inference.loading import Loading, RuntimeName, load
from detector.inference.postprocess import Candidates, Found, Postprocess, select
from detector.inference.preprocess import prepare
from detector.inference.runtimes.agreement import pattern, require_same
from detector.inference.runtimes.base import Precision, Runtime
from detector.inference.runtimes.graph import to_onnx
from detector.inference.runtimes.pytorch import TorchRuntime
from detector.inference.sources import Picture, warn_and_skip
from detector.model.darknet_files import save_darknet
from detector.model.network import Network
from detector.model.spec import GRID, ModelSpec, height_and_width

Format = Literal["onnx", "openvino", "darknet"]
SUFFIXES = {"onnx": (".onnx",), "openvino": (".xml", ".bin"), "darknet": (".weights", ".cfg", ".names")}
READERS: dict[str, RuntimeName] = {"onnx": "onnxruntime", "openvino": "openvino", "darknet": "torch"}
CALIBRATION_VIEWS = 300
CHECKED_VIEWS = 2
INT8_CHECKED_VIEWS = 32
INT8_POOR, INT8_BROKEN = 0.9, 0.5  # shares of the source's detections that are found again


@dataclass(frozen=True)
class Exported:
    path: Path  # the file to give as `weights`
    check: str  # how it compared with its source

    def __fspath__(self) -> str:
        return str(self.path)


def export(
    network: Network,
    spec: ModelSpec,
    out: Path | None,
    format_: Format | None,
    nms: Postprocess | None,
    int8: bool,
    pictures: Iterable[Picture],
) -> Exported:
    """`Detector.export` explains the arguments. `spec` is the network's own, but for size, letterbox and tile."""
    kind = _format(out, format_, nms is not None, int8)
    named = out if out and out.suffix == SUFFIXES[kind][0] else None
    for file in (named.with_suffix(suffix) for suffix in SUFFIXES[kind] if named):
        if file.exists():
            raise UserError(f"{file} exists, and results are never overwritten. Choose another out=.")
    views = list(islice(_views(pictures, spec), CALIBRATION_VIEWS if int8 else CHECKED_VIEWS))
    if int8 and not views:
        raise UserError("int8 needs pictures to calibrate on. Name a data set in data.root=, or a folder in source=.")
    network = deepcopy(network).cpu().float().eval()
    network.spec = spec
    if nms and nms.conf is None:
        nms = replace(nms, conf=spec.conf)

    with TemporaryDirectory() as staging:
        staged = Path(staging) / (named.name if named else f"model{SUFFIXES[kind][0]}")
        _write(network, staged, nms, views if int8 else [])
        check = _check(network, staged, kind, nms, int8, views)
        folder = named.parent if named else new_folder(out, "export")
        folder.mkdir(parents=True, exist_ok=True)
        for file in Path(staging).iterdir():
            with file.open("rb") as source, atomic(folder / file.name) as target:
                shutil.copyfileobj(source, target)
    return Exported(folder / staged.name, check)


def _format(out: Path | None, format_: str | None, nms: bool, int8: bool) -> str:
    implied = next((kind for kind, suffixes in SUFFIXES.items() if out and out.suffix == suffixes[0]), None)
    kind = format_ or implied or ("openvino" if int8 else "onnx")
    if kind not in SUFFIXES:
        raise UserError(f"format cannot be {kind}. {nearest(kind, SUFFIXES)}")
    if implied not in (None, kind):
        raise UserError(f"format={kind} does not fit out={out}. Name a {SUFFIXES[kind][0]} file, or a folder.")
    for wanted, key, home in ((nms, "nms", "onnx"), (int8, "int8", "openvino")):
        if wanted and kind != home:
            raise UserError(f"{key}=true is for format={home}, not {kind}.")
    return kind


def _views(pictures: Iterable[Picture], spec: ModelSpec) -> Iterable[np.ndarray]:
    for picture in pictures:
        try:
            yield from (view.pixels for view in prepare(picture, spec).views)
        except UserError as error:
            warn_and_skip(error)


def _write(network: Network, path: Path, nms: Postprocess | None, calibration: Sequence[np.ndarray]) -> None:
    if path.suffix == ".weights":
        save_darknet(network, path)
        if network.spec.tile:
            warn(f"Darknet's files have no place for the tile size. Give tile={network.spec.tile} when you use them.")
        return
    try:
        graph = to_onnx(network)
    except RuntimeError as error:
        raise UserError(f"ONNX cannot express this network: {str(error).splitlines()[0]}") from error
    if path.suffix == ".onnx":
        from detector.export.onnx import finished

        path.write_bytes(finished(graph, network.spec, nms))
    else:
        from detector.export.quantising import quantised
        from detector.inference.runtimes import ov

        model = ov.from_onnx(graph, network.spec)
        ov.save(quantised(model, calibration) if calibration else model, path)


def _check(
    network: Network, path: Path, kind: str, nms: Postprocess | None, int8: bool, views: Sequence[np.ndarray]
) -> str:
    source = TorchRuntime(network, torch.float32)
    precision: Precision = "auto" if int8 else "fp32"
    # With letterbox, a runtime takes any shape.
    spec, written, _ = load(Loading(path, letterbox=True, runtime=READERS[kind], device="cpu", precision=precision))
    if spec.classes != network.spec.classes:
        raise UserError("The class names did not survive the export. Look for stray spaces or line breaks in them.")
    if int8:
        return _check_int8(source, written, views[:INT8_CHECKED_VIEWS], spec.conf)
    # Neither shape is the one that the graph was traced at.
    batches = [pattern(*height_and_width(spec.size)), pattern(5 * GRID, 4 * GRID, 3), *(view[None] for view in views)]
    difference = require_same(source, written, batches)
    if nms:
        _check_nms(path, batches, nms, spec.voting)
    return str(difference)


def _check_nms(path: Path, batches: Sequence[np.ndarray], settings: Postprocess, voting: bool) -> None:
    from detector.inference.runtimes.ort import OnnxRuntime

    session = OnnxRuntime(path).session
    for batch in batches:
        boxes, scores, detections = session.run(None, {"images": batch})
        for image, candidates in enumerate(map(Candidates, boxes, scores)):
            rows = detections[detections[:, 0] == image]
            inside = Found(rows[:, 1:5], rows[:, 5], rows[:, 6])
            wanted = select(candidates, replace(settings, multi_label=False), voting)
            if not _found_again(wanted, inside, 0.99).all():
                raise UserError("The NMS inside the graph disagrees with this package's. Export without nms=true.")


def _check_int8(source: Runtime, written: Runtime, views: Sequence[np.ndarray], conf: float) -> str:
    def find(runtime: Runtime, view: np.ndarray, conf: float) -> Found:
        return select(runtime(view[None], conf)[0], Postprocess(conf))

    # A score may slip a little below the threshold without the box being lost.
    again = np.concatenate([_found_again(find(source, v, conf), find(written, v, conf / 2), 0.5) for v in views])
    if not len(again):
        warn("The source model finds nothing in the calibration pictures. Are they like those it was trained on?")
        return "there were no detections to compare"
    outcome = f"it finds {again.sum()} of the source's {len(again)} detections in {len(views)} pictures again"
    if again.mean() < INT8_BROKEN:
        raise UserError(f"This network does not survive int8: {outcome}. Export it without int8=true.")
    if again.mean() < INT8_POOR:
        warn("This network suffers from int8. Compare the two with `detector evaluate` before you use it.")
    return outcome


def _found_again(wanted: Found, found: Found, iou: float) -> np.ndarray:
    """[N] whether each wanted box has one of its class in `found`."""
    return ((overlaps(wanted.boxes, found.boxes) >= iou) & (wanted.labels[:, None] == found.labels)).any(axis=1)
