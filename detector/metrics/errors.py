"""The kinds of error that a detector makes, and how much AP each kind costs.

The kinds follow Bolya et al., "TIDE: A General Toolbox for Identifying Object Detection Errors" (ECCV 2020).
"""

from enum import IntEnum
from statistics import fmean

import numpy as np

from detector.metrics.curves import class_curves
from detector.metrics.matching import HIT_IOU, Matches, first_claims

BACKGROUND_IOU = 0.1  # a detection that overlaps every box by less lies on the background
NO_ERROR = -1


class Error(IntEnum):
    """The kinds of error. docs/evaluation.md gives the rule for each."""

    WRONG_CLASS = 0
    POOR_BOX = 1
    WRONG_CLASS_AND_POOR_BOX = 2
    DUPLICATE = 3
    BACKGROUND = 4
    MISSED = 5  # this describes a labelled box; the others describe a detection


def error_kinds(matches: Matches) -> np.ndarray:
    """Return each detection's Error, or NO_ERROR, as [D] integers. The first rule that applies decides."""
    rules = {
        NO_ERROR: ~matches.wrong,
        Error.DUPLICATE: matches.own_iou > HIT_IOU,
        Error.POOR_BOX: matches.own_iou >= BACKGROUND_IOU,
        Error.WRONG_CLASS: matches.other_iou > HIT_IOU,
        Error.WRONG_CLASS_AND_POOR_BOX: matches.other_iou >= BACKGROUND_IOU,
    }
    return np.select(list(rules.values()), list(rules), Error.BACKGROUND)


def error_costs(matches: Matches, num_classes: int) -> dict[Error, float]:
    """Return how much VOC mAP would rise if each kind of error alone were fixed."""
    kinds, truth = error_kinds(matches), matches.truth
    counts, judged = matches.box_counts(num_classes), matches.hit | matches.wrong
    unfound = _unfound(matches, matches.hit)
    targets = np.where(kinds == Error.WRONG_CLASS, matches.other, matches.own)
    fixable = np.isin(kinds, (Error.WRONG_CLASS, Error.POOR_BOX)) & np.isin(targets, np.flatnonzero(unfound))

    def mean_ap(kept: np.ndarray, labels: np.ndarray, hit: np.ndarray, to_find: np.ndarray) -> float:
        curves = class_curves(labels[kept], hit[kept], to_find)
        # A class whose every box was a miss has nothing left to find once misses are fixed.
        return fmean([curves[c].area if c in curves else 1 for c in np.flatnonzero(counts).tolist()] or [0])

    def fixed(kind: Error) -> float:
        if kind is Error.MISSED:
            missed = np.setdiff1d(np.flatnonzero(unfound), targets[fixable])
            fewer = counts - np.bincount(truth.labels[missed], minlength=num_classes)
            return mean_ap(judged, matches.labels, matches.hit, fewer)
        # The best detection on a box that nothing found becomes its hit. The others of the kind are dropped.
        promoted = first_claims(targets, fixable & (kinds == kind))
        labels = matches.labels.copy()
        labels[promoted] = truth.labels[targets[promoted]]
        return mean_ap((judged & (kinds != kind)) | promoted, labels, matches.hit | promoted, counts)

    before = mean_ap(judged, matches.labels, matches.hit, counts)
    return {kind: max(fixed(kind) - before, 0) for kind in Error}


def confusion_matrix(matches: Matches, num_classes: int, conf: float) -> np.ndarray:
    """Count what each class was taken for, among the detections with a score of at least `conf`.

    Returns:
        [C + 1, C + 1] counts. Rows are labelled classes and columns detected ones. The last row holds the false
        alarms and the last column the misses, so every box and every judged detection is counted once.
    """
    truth, confident = matches.truth, matches.scores >= conf
    hit, wrong = matches.hit & confident, matches.wrong & confident
    unfound = _unfound(matches, hit)
    on_unfound = (matches.other_iou > HIT_IOU) & np.isin(matches.other, np.flatnonzero(unfound))
    confused = first_claims(matches.other, wrong & on_unfound)
    unfound[matches.other[confused]] = False

    matrix = np.zeros((num_classes + 1, num_classes + 1), np.int64)
    np.add.at(matrix, (matches.labels[hit], matches.labels[hit]), 1)
    np.add.at(matrix, (truth.labels[matches.other[confused]], matches.labels[confused]), 1)
    np.add.at(matrix, (num_classes, matches.labels[wrong & ~confused]), 1)
    np.add.at(matrix, (truth.labels[unfound], num_classes), 1)
    return matrix


def worst_misses(matches: Matches, conf: float, limit: int) -> list[tuple[int, int]]:
    """Return the (image, row of `truth.boxes`) of up to `limit` boxes that were not found at `conf`, one an image.

    Boxes that were not found at any confidence come first, and among them those that fill most of their image.
    """
    truth = matches.truth
    images = matches.box_images
    area = ((truth.boxes[:, 2:] - truth.boxes[:, :2]) / truth.sizes[images]).prod(axis=1)
    found_with = np.full(len(area), -np.inf)
    found_with[matches.own[matches.hit]] = matches.scores[matches.hit]
    order = np.lexsort((-area, found_with))
    missed = _unfound(matches, matches.hit & (matches.scores >= conf))
    rows = order[first_claims(images[order], missed[order])][:limit]
    return list(zip(images[rows].tolist(), rows.tolist(), strict=True))


def unlabelled(matches: Matches, conf: float, limit: int) -> list[int]:
    """Return the rows of up to `limit` confident detections that lie where nothing is labelled, one an image."""
    on_nothing = (error_kinds(matches) == Error.BACKGROUND) & (matches.scores >= conf)
    return np.flatnonzero(first_claims(matches.images, on_nothing))[:limit].tolist()


def _unfound(matches: Matches, hit: np.ndarray) -> np.ndarray:
    """Return [G] bool: the boxes to find that none of the detections marked in `hit` has found."""
    unfound = ~matches.truth.ignore
    unfound[matches.own[hit]] = False
    return unfound
