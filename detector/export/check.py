"""The check that every export passes: its own runtime reads it back, and it is compared with its unfolded source."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from detector.boxes.nms import overlaps
from detector.console import warn
from detector.errors import UserError
from detector.export.base import Request
from detector.export.onnx_nms import DETECTIONS
from detector.inference.loading import Loading, RuntimeName, load
from detector.inference.postprocess import Candidates, Found, Postprocess, select
from detector.inference.runtimes.agreement import FP16_TOLERANCE, FP32_TOLERANCE, pattern, require_same
from detector.inference.runtimes.base import INPUT, OUTPUTS, Precision, Runtime
from detector.inference.runtimes.pytorch import TorchRuntime
from detector.model.spec import GRID, height_and_width

CHECKED_IMAGES = 2
INT8_CHECKED_IMAGES = 32
# An int8 model gets a warning, or is refused, if it finds less than these fractions of its source's detections.
INT8_POOR, INT8_BROKEN = 0.9, 0.5


def check(request: Request, path: Path, runtime: RuntimeName) -> str:
    """Compare the export at `path`, as `runtime` runs it, with the network that it was made from.

    Returns:
        Half a sentence that says how close the two are.

    Raises:
        UserError: if they differ by more than the export's precision explains.
    """
    spec = request.network.spec
    source = TorchRuntime(request.network, torch.float32, fold=False)
    precision: Precision = "auto" if request.precision == "int8" else "fp32"
    # With letterbox, a runtime takes inputs of any shape that the graph allows.
    loaded = load(Loading(path, letterbox=True, runtime=runtime, device="cpu", precision=precision))
    if loaded.spec.classes != spec.classes:
        raise UserError("The class names did not survive the export. Look for stray spaces or line breaks in them.")

    batches = [pattern(*height_and_width(spec.size)), *(image[None] for image in request.images[:CHECKED_IMAGES])]
    if not (spec.fixed or spec.centred):
        batches.append(pattern(4 * GRID, 7 * GRID, count=3))  # a shape that the converter never saw
    if request.nms:
        _check_nms(path, batches, request.nms, spec.voting)
    if request.precision == "int8":
        return _check_int8(source, loaded.runtime, request.images[:INT8_CHECKED_IMAGES], spec.conf)
    tolerance = FP16_TOLERANCE if request.precision == "fp16" else FP32_TOLERANCE
    return str(require_same(source, loaded.runtime, batches, tolerance))


def _check_nms(path: Path, batches: Sequence[np.ndarray], settings: Postprocess, voting: bool) -> None:
    """Compare the graph's own NMS with ours, on the graph's own boxes and scores."""
    from detector.inference.runtimes.ort import OnnxRuntime

    session = OnnxRuntime(path).session
    for batch in batches:
        boxes, scores, detections = session.run([*OUTPUTS, DETECTIONS], {INPUT: batch})
        for index, candidates in enumerate(map(Candidates, boxes, scores)):
            rows = detections[detections[:, 0] == index]
            found_by_graph = Found(rows[:, 1:5], rows[:, 5], rows[:, 6])
            wanted = select(candidates, replace(settings, multi_label=False), voting)
            if not _found_again(wanted, found_by_graph, iou=0.99).all():
                raise UserError("The NMS inside the graph disagrees with this package's. Export without nms=true.")


def _check_int8(source: Runtime, exported: Runtime, images: Sequence[np.ndarray], conf: float) -> str:
    """Quantising changes every number, so count how many of the source's detections the export also makes."""

    def detect(runtime: Runtime, image: np.ndarray, conf: float) -> Found:
        return select(runtime(image[None], conf)[0], Postprocess(conf))

    # The export gets a lower threshold, since a score may slip a little without the box being lost.
    found = np.concatenate(
        [_found_again(detect(source, image, conf), detect(exported, image, conf / 2), iou=0.5) for image in images]
    )
    if not len(found):
        warn("The source model finds nothing in the calibration pictures. Are they like those it was trained on?")
        return "there were no detections to compare"
    outcome = f"it finds {found.sum()} of the source's {len(found)} detections in {len(images)} pictures again"
    if found.mean() < INT8_BROKEN:
        raise UserError(f"This network does not survive int8: {outcome}. Export it without int8=true.")
    if found.mean() < INT8_POOR:
        warn("This network loses accuracy in int8. Compare the two with `detector evaluate` before you use it.")
    return outcome


def _found_again(wanted: Found, found: Found, iou: float) -> np.ndarray:
    """Return [N] booleans: whether each wanted box overlaps a found box of its class by at least `iou`."""
    same_class = wanted.labels[:, None] == found.labels
    return (same_class & (overlaps(wanted.boxes, found.boxes) >= iou)).any(axis=1)
