"""Comparing detections with labelled boxes. Every score, curve and error analysis starts from these overlaps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from detector.boxes.iou import pairwise_iof, pairwise_iou
from detector.datasets.records import Detections, Record, Records

HIT_IOU = 0.5  # VOC needs an IoU strictly above this; it is also COCO's lowest threshold
NO_BOX = -1
MAX_PAIRS = 250_000  # overlaps that are held in memory at once

NEIGHBOURS = np.dtype([("own", int), ("own_iou", float), ("other", int), ("other_iou", float), ("in_crowd", bool)])
CANDIDATES = np.dtype([("detection", int), ("box", int), ("overlap", float)])


@dataclass(frozen=True)
class Matches:
    """The D detections of a whole split, sorted by falling score, and how they overlap its G labelled boxes.

    Attributes:
        truth: the labelled images.
        images: [D] each detection's index into `truth`.
        boxes, scores, labels: [D, 4] xyxy in pixels, [D] and [D].
        hit: [D] whether it is the best detection on its box, by VOC's rule.
        excused: [D] whether it matches a difficult or crowd box, which makes it neither right nor wrong.
        in_crowd: [D] whether it lies mostly inside such a box of its class, which COCO excuses and VOC does not.
        own, own_iou: [D] the row of `truth.boxes` of its own class that it overlaps most, or NO_BOX, and their IoU.
        other, other_iou: [D] the same among the boxes of other classes.
        candidates: every (detection, box, overlap) that COCO could match at its lowest threshold.
    """

    truth: Records
    images: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    hit: np.ndarray
    excused: np.ndarray
    in_crowd: np.ndarray
    own: np.ndarray
    own_iou: np.ndarray
    other: np.ndarray
    other_iou: np.ndarray
    candidates: np.ndarray

    @property
    def wrong(self) -> np.ndarray:
        """[D] bool: the false positives that neither VOC nor COCO would excuse."""
        return ~(self.hit | self.excused | self.in_crowd)

    @property
    def box_images(self) -> np.ndarray:
        """[G] each labelled box's index into `truth`."""
        return np.repeat(np.arange(len(self.truth)), np.diff(self.truth.starts))

    def box_counts(self, num_classes: int) -> np.ndarray:
        """Return the [C] number of boxes to find in each class. Difficult and crowd boxes are not counted."""
        return np.bincount(self.truth.labels[~self.truth.ignore], minlength=num_classes)


def match(records: Sequence[Record] | Records, detections: Sequence[Detections]) -> Matches:
    """Compare one `Detections` for each record with that record's boxes.

    Hits follow the VOC devkit: a detection is judged by the box of its class that it overlaps most.
    """
    truth = records if isinstance(records, Records) else Records.of(records)
    sizes = [len(found) for found in detections]
    images = np.repeat(np.arange(len(truth)), sizes)
    boxes = np.concatenate([np.empty((0, 4), np.float32), *(found.boxes for found in detections)])
    scores = np.concatenate([np.empty(0, np.float32), *(found.scores for found in detections)])
    labels = np.concatenate([np.empty(0, np.int64), *(found.labels for found in detections)])

    near = np.full(len(scores), np.array((NO_BOX, 0, NO_BOX, 0, False), NEIGHBOURS))
    candidate_parts = [np.empty(0, CANDIDATES)]
    for image, (end, size) in enumerate(zip(np.cumsum(sizes), sizes, strict=True)):
        box_rows = slice(*truth.starts[image : image + 2])
        if count := box_rows.stop - box_rows.start:
            step = max(MAX_PAIRS // count, 1)
            for start in range(end - size, end, step):
                rows = slice(start, min(start + step, end))
                near[rows], pairs = _overlaps(boxes[rows], labels[rows], truth, box_rows)
                pairs["detection"] += start
                candidate_parts.append(pairs)

    order = np.argsort(-scores, kind="stable")
    near, candidates = near[order], np.concatenate(candidate_parts)
    candidates["detection"] = np.argsort(order)[candidates["detection"]]
    is_close = near["own_iou"] > HIT_IOU
    excused = is_close & np.append(truth.ignore, False)[near["own"]]  # NO_BOX reads the appended value
    hit = first_claims(near["own"], is_close & ~excused)
    sorted_detections = images[order], boxes[order], scores[order], labels[order]
    neighbours = {name: near[name] for name in NEIGHBOURS.names or ()}
    return Matches(truth, *sorted_detections, hit, excused, candidates=candidates, **neighbours)


def first_claims(targets: np.ndarray, claiming: np.ndarray) -> np.ndarray:
    """Return [N] bool: among the rows marked in `claiming`, the first one for each distinct value of `targets`."""
    rows = np.flatnonzero(claiming)
    first = np.zeros_like(claiming)
    first[rows[np.unique(targets[rows], return_index=True)[1]]] = True
    return first


def groups(keys: np.ndarray, count: int) -> list[np.ndarray]:
    """Return, for each key from 0 to `count` - 1, the rows of `keys` that hold it, in their order."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.searchsorted(keys[order], np.arange(1, count + 1)))[:count]


def _overlaps(boxes: np.ndarray, labels: np.ndarray, truth: Records, rows: slice) -> tuple[np.ndarray, np.ndarray]:
    """Return the NEIGHBOURS and the CANDIDATES of some detections in the image that owns `rows` of the truth."""
    # In fp32, an IoU of exactly a half can come out on either side of it.
    found, true = (torch.from_numpy(array.astype(np.float64)) for array in (boxes, truth.boxes[rows]))
    overlaps = pairwise_iou(found, true).numpy()
    same_class = labels[:, None] == truth.labels[rows]
    near = np.zeros(len(boxes), NEIGHBOURS)
    for name, allowed in (("own", same_class), ("other", ~same_class)):
        among = np.where(allowed, overlaps, 0)
        near[f"{name}_iou"] = best = among.max(axis=1)
        near[name] = np.where(best > 0, rows.start + among.argmax(axis=1), NO_BOX)

    if (crowds := truth.ignore[rows]).any():  # COCO measures how much of a detection lies inside a crowd
        overlaps[:, crowds] = pairwise_iof(found, true[crowds]).numpy()
        near["in_crowd"] = ((overlaps > HIT_IOU) & same_class & crowds).any(axis=1)
    detection, box = np.nonzero((overlaps >= HIT_IOU) & same_class)
    candidates = np.empty(len(box), CANDIDATES)
    candidates["detection"], candidates["box"] = detection, rows.start + box
    candidates["overlap"] = overlaps[detection, box]
    return near, candidates
