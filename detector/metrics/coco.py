"""COCO's average precision."""

import gc
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from faster_coco_eval import COCO, COCOeval_faster
from torch import Tensor
from torchmetrics.detection import MeanAveragePrecision

from detector.datasets.records import Detections, Record
from detector.metrics.matching import groups

STANDARD_CAP = 100  # detections for each image and class
DENSE = 80  # with this many boxes of one class in an image, the standard cap leaves no room for mistakes
MAX_PAIRS = 2_000_000  # the backend keeps the overlaps of all the images that it is given at once

Columns = dict[str, np.ndarray]  # COCO annotations, one array for each key


class CocoAP(MeanAveragePrecision):
    """torchmetrics' COCO metric, asking its backend for AP alone.

    The stock `compute` scores four object sizes at three caps, for every pairing of image and class, and again for
    the figures per class. This one gives [C] tensors `ap`, `ap_50` and `ap_75`, NaN for a class with no boxes.
    """

    warn_on_many_detections = False  # it counts per image, where the cap is per image and class

    def __init__(self, num_classes: int, cap: int = STANDARD_CAP, **kwargs: Any) -> None:
        super().__init__(max_detection_thresholds=[cap] * 3, backend="faster_coco_eval", **kwargs)
        self.num_classes = num_classes

    def add(self, record: Record, found: Detections) -> None:
        """Update with one image. Its ignored boxes are crowds."""
        predicted = {"boxes": found.boxes.astype(np.float64), "scores": found.scores, "labels": found.labels}
        true = {"boxes": record.boxes.astype(np.float64), "labels": record.labels, "iscrowd": record.ignore}
        self.update(*([{key: torch.tensor(array) for key, array in side.items()}] for side in (predicted, true)))

    def compute(self) -> dict[str, Tensor]:
        ap = np.full((self.num_classes, 10), np.nan)  # at IoU 0.5, 0.55, ... 0.95
        if self.groundtruth_labels:
            true, true_rows = self._columns(self.groundtruth_box, self.groundtruth_labels)
            found, found_rows = self._columns(self.detection_box, self.detection_labels)
            true["iscrowd"] = torch.cat(self.groundtruth_crowds).int().cpu().numpy()
            found["score"] = torch.cat(self.detection_scores).cpu().numpy()
            for label, rows in enumerate(true_rows):
                if not true["iscrowd"][rows].all():
                    cap = self.max_detection_thresholds[-1]
                    ap[label] = _class_ap(_take(true, rows), _take(found, found_rows[label]), cap)
        return {"ap": torch.tensor(ap.mean(axis=1)), "ap_50": torch.tensor(ap[:, 0]), "ap_75": torch.tensor(ap[:, 5])}

    def _columns(self, boxes: list[Tensor], labels: list[Tensor]) -> tuple[Columns, list[np.ndarray]]:
        """All images' boxes in one table, and each class's rows of it."""
        bbox = torch.cat([image.reshape(-1, 4) for image in boxes]).cpu().numpy()
        images = np.repeat(np.arange(len(labels)), [len(image) for image in labels])
        return {"image_id": images, "bbox": bbox}, groups(torch.cat(labels).cpu().numpy(), self.num_classes)


def detection_cap(records: Iterable[Record], detections: Iterable[Detections]) -> int:
    """COCO's own 100, unless the labels are dense: then enough for every detection to count."""
    if _most_of_one_class(record.labels[~record.ignore] for record in records) < DENSE:
        return STANDARD_CAP
    return max(STANDARD_CAP, _most_of_one_class(found.labels for found in detections))


def _most_of_one_class(images: Iterable[np.ndarray]) -> int:
    return max((int(np.bincount(labels).max(initial=0)) for labels in images), default=0)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """The backend wants a dict for each box. Making them sets off garbage collections that double the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_collector_paused()
def _class_ap(true: Columns, found: Columns, cap: int) -> np.ndarray:
    """[10] one class's AP at each IoU threshold."""
    images = np.union1d(true["image_id"], found["image_id"])
    boxes, detections = (np.bincount(side["image_id"], minlength=images[-1] + 1)[images] for side in (true, found))
    batches = np.cumsum(boxes * detections) // MAX_PAIRS
    per_image = []
    for batch in np.unique(batches):
        chosen = images[batches == batch]
        evaluator = COCOeval_faster(_as_coco(true, chosen), _as_coco(found, chosen), "bbox", separate_eval=True)
        evaluator.params.maxDets, evaluator.params.areaRng = [cap], [[0, np.inf]]
        evaluator.evaluate()
        per_image += evaluator._evalImgs_cpp
    # The backend's own distributed evaluator joins its parts through these two attributes.
    evaluator._evalImgs_cpp, evaluator._paramsEval.imgIds = per_image, images.tolist()
    evaluator.accumulate()
    return evaluator.eval["precision"].reshape(10, -1).mean(axis=1)


def _as_coco(columns: Columns, images: np.ndarray) -> COCO:
    columns = _take(columns, slice(*np.searchsorted(columns["image_id"], [images[0], images[-1] + 1])))
    rows = enumerate(zip(*(column.tolist() for column in columns.values()), strict=True), 1)
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in images.tolist()],
        "categories": [{"id": 1}],
        "annotations": [dict(zip(columns, row, strict=True), id=n, category_id=1, area=1) for n, row in rows],
    }
    coco.createIndex()
    return coco


def _take(columns: Columns, rows: np.ndarray | slice) -> Columns:
    return {key: column[rows] for key, column in columns.items()}
