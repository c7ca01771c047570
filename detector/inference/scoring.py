"""Running a model on labelled images and scoring it, in one process or in several."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from detector.console import warn
from detector.datasets.records import Detections, Records
from detector.datasets.source import DataSource
from detector.datasets.splits import labels_by_name
from detector.datasets.splits.evaluating import completed_from_run, split_to_score
from detector.datasets.splits.recording import overlap_with_training
from detector.datasets.splits.settings import run_folder_of
from detector.errors import some
from detector.inference.detector import Detector
from detector.inference.postprocess import NMS_IOU, Postprocess
from detector.inference.sources import warn_and_skip
from detector.metrics.scores import Scores, paired, score

if TYPE_CHECKING:
    import torch

    from detector.model.network import Network

SCORING_CONF = 0.001  # average precision needs the whole precision-recall curve
MIN_MAX_DET, DETECTIONS_PER_BOX = 300, 3


class Validation(NamedTuple):
    """The images that could be read, what the model found in each, and its scores."""

    records: Records
    detections: list[Detections]
    scores: Scores


def for_scoring(
    records: Records, conf: float | None = None, nms_iou: float | None = None, max_det: int | None = None
) -> Postprocess:
    """Return the post-processing for measuring AP on these images. None stands for the default of each setting.

    The default `max_det` grows with the most crowded image, so that it never limits the recall.
    """
    enough = max(MIN_MAX_DET, DETECTIONS_PER_BOX * int(np.diff(records.starts).max(initial=0)))
    return Postprocess(
        SCORING_CONF if conf is None else conf,
        NMS_IOU if nms_iou is None else nms_iou,
        enough if max_det is None else max_det,
    )


def detect(
    detector: Detector, records: Records, indices: Sequence[int], settings: Postprocess
) -> Iterator[tuple[int, Detections]]:
    """Yield each of `indices` with the detections in that image of `records`. A damaged image is skipped."""
    paths = records.paths[list(indices)].tolist()
    waiting = zip(indices, paths, strict=True)
    for found in detector.stream(paths, settings.conf, settings.nms_iou, settings.max_det, on_error=warn_and_skip):
        yield next(index for index, path in waiting if path == found.picture), found


def detect_classes(
    detector: Detector, records: Records, indices: Sequence[int], settings: Postprocess, classes: Sequence[str]
) -> Iterator[tuple[int, Detections]]:
    """Do as `detect` does, with labels that index the data set's `classes`. The model's other classes are dropped."""
    labels = labels_by_name(detector.classes, classes)
    if unknown := [name for name in classes if name not in detector.classes]:
        warn(f"The model has no class {some(unknown)}; such boxes count as missed.")
    for index, found in detect(detector, records, indices, settings):
        known = labels[found.labels] >= 0
        yield index, Detections(found.boxes[known], found.scores[known], labels[found.labels[known]], classes)


def scored(
    records: Records, shards: Iterable[dict[int, Detections]], classes: Sequence[str], threshold: float | None = None
) -> Validation:
    """Score the detections of all processes together.

    Args:
        shards: for each process, its detections by their index in `records`. How they were divided changes nothing.
        threshold: the confidence at which precision, recall and F1 are measured. By default, the best one.
    """
    found = {index: detections for shard in shards for index, detections in shard.items()}
    records, detections = paired(records, found)
    return Validation(records, detections, score(records, detections, classes, threshold))


def evaluate(
    detector: Detector, file: Path | None, data: str | PathLike[str] | DataSource | None, split: str | None
) -> Scores:
    """Carry out `Detector.evaluate`, which explains `data` and `split`, for a model that was loaded from `file`."""
    source = data if isinstance(data, DataSource) else DataSource(Path(data) if data else None)
    run = run_folder_of(file) if file else None
    dataset, split, records = split_to_score(completed_from_run(source, run), split, run)
    found = dict(detect_classes(detector, records, range(len(records)), for_scoring(records), dataset.classes))
    if run and (overlap := overlap_with_training(run, records)) and (warning := overlap.describe(split)):
        warn(warning)
    return scored(records, [found], dataset.classes, detector.spec.conf).scores


def score_network(network: Network, records: Records, device: torch.device, dtype: torch.dtype) -> Validation:
    """Score a copy of `network` on `records`, in this process alone. Their labels index the network's classes."""
    detector = Detector.from_network(deepcopy(network).to(device), dtype)
    found = dict(detect(detector, records, range(len(records)), for_scoring(records)))
    return scored(records, [found], network.spec.classes)
