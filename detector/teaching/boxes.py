"""Which of a teacher's detections become boxes to learn, and which become ignored regions."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from detector.boxes.iou import pairwise_iof, pairwise_iou
from detector.datasets.records import Record
from detector.inference.result import Result

DOUBTFUL_FRACTION = 0.5  # of the teacher's threshold: a detection between the two is neither an object nor background
SAME_OBJECT_IOU = 0.5
COVERED_FRACTION = 0.5  # a region covers a box if more than this much of the box lies inside it


def pseudo_labelled(found: Result, conf: float) -> Record:
    """Return a photo with the detections that score at least `conf` as boxes, and the others as ignored regions."""
    assert found.origin is not None
    sure, doubtful = found[found.scores >= conf], found[found.scores < conf]
    none_ignored = np.zeros(len(sure), bool)
    photo = Record(Path(found.origin), found.origin, *found.size, sure.boxes, sure.labels, none_ignored)
    return with_regions(photo, doubtful.boxes, doubtful.labels)


def with_regions(image: Record, regions: np.ndarray, labels: np.ndarray) -> Record:
    """Add ignored regions to an image, except those that are another guess at one of its boxes.

    Such a guess has almost the same place as a box of any class, or it covers a box of its own class. It has to stay
    background, or the student would never learn to report each object once.

    Args:
        regions: [R, 4] xyxy pixels.
        labels: [R] their classes.
    """
    boxes, guesses = torch.tensor(image.boxes), torch.tensor(regions)
    is_same_place = pairwise_iou(boxes, guesses).numpy() > SAME_OBJECT_IOU
    is_covered = pairwise_iof(boxes, guesses).numpy() > COVERED_FRACTION
    is_same_class = image.labels[:, None] == labels
    is_new = ~(is_same_place | (is_covered & is_same_class)).any(axis=0)
    return replace(
        image,
        boxes=np.concatenate([image.boxes, regions[is_new]]),
        labels=np.concatenate([image.labels, labels[is_new]]),
        ignore=np.concatenate([image.ignore, np.ones(is_new.sum(), bool)]),
    )


def without_regions(image: Record) -> Record:
    """Return an image with only the boxes that are not ignored."""
    kept = ~image.ignore
    return replace(image, boxes=image.boxes[kept], labels=image.labels[kept], ignore=image.ignore[kept])
