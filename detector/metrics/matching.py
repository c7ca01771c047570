"""Which detection found which box. VOC AP, the best threshold, the curves and the error analysis all start here."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from detector.boxes.iou import pairwise_iof, pairwise_iou
from detector.datasets.records import Detections, Record, Records

HIT_IOU = 0.5  # a hit lies strictly above it
NO_BOX = -1
MAX_PAIRS = 250_000  # overlaps held at once

NEIGHBOURS = np.dtype([("own", int), ("own_iou", float), ("other", int), ("other_iou", float), ("in_crowd", bool)])


@dataclass(frozen=True)
class Matches:
    """The D detections of a whole split, best first, beside its true boxes."""

    truth: Records
    images: np.ndarray  # [D] indices into `truth`
    boxes: np.ndarray  # [D, 4]
    scores: np.ndarray
    labels: np.ndarray
    hit: np.ndarray  # the best detection on its box
    excused: np.ndarray  # on an ignored box, so neither right nor wrong
    in_crowd: np.ndarray  # mostly inside an ignored box of its class, which COCO excuses and VOC does not
    own: np.ndarray  # the row of `truth.boxes` of the same class that it overlaps most, or NO_BOX
    own_iou: np.ndarray
    other: np.ndarray  # likewise among the other classes
    other_iou: np.ndarray

    @property
    def wrong(self) -> np.ndarray:
        """[D] the detections that neither VOC nor COCO would excuse."""
        return ~(self.hit | self.excused | self.in_crowd)

    def box_counts(self, num_classes: int) -> np.ndarray:
        """[C] how many boxes there are to find."""
        return np.bincount(self.truth.labels[~self.truth.ignore], minlength=num_classes)


def match(records: Sequence[Record] | Records, detections: Sequence[Detections]) -> Matches:
    """Match as the VOC devkit does: a detection is judged by the box of its class that it overlaps most."""
    truth = records if isinstance(records, Records) else Records.of(records)
    sizes = [len(found) for found in detections]
    images = np.repeat(np.arange(len(truth)), sizes)
    boxes = np.concatenate([np.empty((0, 4), np.float32), *(found.boxes for found in detections)])
    scores = np.concatenate([np.empty(0, np.float32), *(found.scores for found in detections)])
    labels = np.concatenate([np.empty(0, np.int64), *(found.labels for found in detections)])

    near = np.full(len(scores), np.array((NO_BOX, 0, NO_BOX, 0, False), NEIGHBOURS))
    for image, (end, size) in enumerate(zip(np.cumsum(sizes), sizes, strict=True)):
        rows = slice(*truth.starts[image : image + 2])
        if count := rows.stop - rows.start:
            step = max(MAX_PAIRS // count, 1)
            for start in range(end - size, end, step):
                part = slice(start, min(start + step, end))
                _find_neighbours(near[part], boxes[part], labels[part], truth, rows)

    order = np.argsort(-scores, kind="stable")
    near = near[order]
    close = near["own_iou"] > HIT_IOU
    excused = close & np.append(truth.ignore, False)[near["own"]]
    hit = first_claims(near["own"], close & ~excused)
    fields = {name: near[name] for name in NEIGHBOURS.names or ()}
    return Matches(truth, images[order], boxes[order], scores[order], labels[order], hit, excused, **fields)


def first_claims(targets: np.ndarray, claiming: np.ndarray) -> np.ndarray:
    """[N] bool: of the rows marked in `claiming`, the first for each distinct target."""
    rows = np.flatnonzero(claiming)
    first = np.zeros_like(claiming)
    first[rows[np.unique(targets[rows], return_index=True)[1]]] = True
    return first


def groups(keys: np.ndarray, count: int) -> list[np.ndarray]:
    """For each key from 0 to `count` - 1, the rows that have it, in their order."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.searchsorted(keys[order], np.arange(1, count + 1)))[:count]


def _find_neighbours(out: np.ndarray, boxes: np.ndarray, labels: np.ndarray, truth: Records, rows: slice) -> None:
    """Fill `out` for some detections of the image that owns `rows` of the truth."""
    # In fp32 an IoU of exactly a half can come out on either side of it.
    found, true = (torch.from_numpy(array.astype(np.float64)) for array in (boxes, truth.boxes[rows]))
    overlaps = pairwise_iou(found, true).numpy()
    same_class = labels[:, None] == truth.labels[rows]
    for name, among in (("own", overlaps * same_class), ("other", overlaps * ~same_class)):
        out[f"{name}_iou"] = best = among.max(axis=1)
        out[name] = np.where(best > 0, rows.start + among.argmax(axis=1), NO_BOX)
    if (ignore := truth.ignore[rows]).any():
        inside = pairwise_iof(found, true[ignore]).numpy() > HIT_IOU
        out["in_crowd"] = (inside & same_class[:, ignore]).any(axis=1)
