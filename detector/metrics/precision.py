"""Average precision by the rules of COCO and of PASCAL VOC. The COCO figures equal those of pycocotools."""

from dataclasses import dataclass

import numpy as np

from detector.datasets.formats.coco import image_ids
from detector.metrics.curves import class_curves
from detector.metrics.matching import Matches, groups

# These are computed as pycocotools computes them, since their rounding decides some borderline cases.
COCO_IOUS = np.linspace(0.5, 0.95, 10)
COCO_RECALLS = np.linspace(0, 1, 101)
AT_50, AT_75 = 0, 5  # indices into COCO_IOUS
STANDARD_CAP = 100  # detections for each image and class
DENSE = 80  # with this many boxes of one class in an image, the standard cap leaves no room for mistakes


@dataclass(frozen=True)
class Outcomes:
    """What became of the D detections of a `Matches` at each of T IoU thresholds.

    Attributes:
        hits: [T, D] the true positives.
        false_alarms: [T, D] the false positives. A detection that is neither is not counted.
        wanted: [G] the labelled boxes that there were to find.
    """

    hits: np.ndarray
    false_alarms: np.ndarray
    wanted: np.ndarray


def coco_outcomes(matches: Matches, cap: int, wanted: np.ndarray | None = None) -> Outcomes:
    """Match as COCO does: each detection in turn takes the free box of its class that it overlaps most.

    Args:
        cap: only this many detections of each image and class count.
        wanted: [G] the boxes to find; by default all but the crowds. A detection takes another box only if no wanted
            one is free, and is then neither right nor wrong. Any number of detections may take one crowd.
    """
    crowds = matches.truth.ignore
    wanted = ~crowds if wanted is None else wanted
    counted = ranks_within_image(matches) < cap
    pairs = matches.candidates[counted[matches.candidates["detection"]]]
    pairs = pairs[np.lexsort((-pairs["box"], -pairs["overlap"], ~wanted[pairs["box"]], pairs["detection"]))]

    hits = np.zeros((len(COCO_IOUS), len(counted)), bool)
    false_alarms = np.tile(counted, (len(COCO_IOUS), 1))
    is_crowd = crowds.tolist()
    for level, threshold in enumerate(COCO_IOUS):
        close = pairs[pairs["overlap"] >= threshold]
        box_of: dict[int, int] = {}
        taken = set()
        for detection, box in zip(close["detection"].tolist(), close["box"].tolist(), strict=True):
            if detection not in box_of and (box not in taken or is_crowd[box]):
                box_of[detection] = box
                taken.add(box)
        hits[level, list(box_of)] = wanted[list(box_of.values())]
        false_alarms[level, list(box_of)] = False
    return Outcomes(hits, false_alarms, wanted)


def coco_ap(matches: Matches, outcomes: Outcomes, num_classes: int) -> np.ndarray:
    """Return the [C, T] AP of each class at each IoU threshold, or NaN for a class with no boxes to find."""
    # COCO ranks detections of equal score by the id of their image.
    order = np.lexsort((np.array(image_ids(matches.truth), np.int64)[matches.images], -matches.scores))
    box_counts = np.bincount(matches.truth.labels[outcomes.wanted], minlength=num_classes)
    ap = np.full((num_classes, len(COCO_IOUS)), np.nan)
    by_class = groups(matches.labels[order], num_classes)
    for label in np.flatnonzero(box_counts):
        rows = order[by_class[label]]
        for level, (hits, false_alarms) in enumerate(
            zip(outcomes.hits[:, rows], outcomes.false_alarms[:, rows], strict=True)
        ):
            found = np.arange(1, hits.sum() + 1)
            precision = found / (found + false_alarms.cumsum()[hits])
            best_from_here = np.append(np.maximum.accumulate(precision[::-1])[::-1], 0)
            ap[label, level] = best_from_here[np.searchsorted(found / box_counts[label], COCO_RECALLS)].mean()
    return ap


def voc_ap(matches: Matches, num_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each class's [C] AP by VOC2007's 11 points, and by the area. A class with no boxes gets NaN."""
    judged = ~matches.excused
    points, area = np.full((2, num_classes), np.nan)
    curves = class_curves(matches.labels[judged], matches.hit[judged], matches.box_counts(num_classes))
    for label, curve in curves.items():
        points[label], area[label] = curve.at(11).mean(), curve.area
    return points, area


def detection_cap(matches: Matches) -> int:
    """Return COCO's own cap of 100, unless the labels are dense: then one that lets every detection count."""
    wanted = ~matches.truth.ignore
    if _ranks(matches.box_images[wanted], matches.truth.labels[wanted]).max(initial=0) + 1 < DENSE:
        return STANDARD_CAP
    return max(STANDARD_CAP, int(ranks_within_image(matches).max(initial=0)) + 1)


def ranks_within_image(matches: Matches) -> np.ndarray:
    """Return, for each of the [D] detections, how many better ones there are of its image and class."""
    return _ranks(matches.images, matches.labels)


def _ranks(images: np.ndarray, labels: np.ndarray) -> np.ndarray:
    keys = images * (labels.max(initial=0) + 1) + labels
    order = np.argsort(keys, kind="stable")
    ranks = np.empty_like(keys)
    ranks[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return ranks
