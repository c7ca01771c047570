"""Why AP is not higher, after Bolya et al., "TIDE: A General Toolbox for Identifying Object Detection Errors"."""

from enum import IntEnum
from statistics import fmean

import numpy as np

from detector.metrics.curves import class_curves
from detector.metrics.matching import HIT_IOU, Matches, first_claims

BACKGROUND_IOU = 0.1  # a detection that overlaps every box by less is on nothing
NO_ERROR = -1


class Error(IntEnum):
    WRONG_CLASS = 0
    POOR_BOX = 1
    WRONG_CLASS_AND_POOR_BOX = 2
    DUPLICATE = 3
    BACKGROUND = 4
    MISSED = 5  # said of a true box, where the others are said of a detection


def error_kinds(matches: Matches) -> np.ndarray:
    """[D] each detection's Error, or NO_ERROR. The first rule that applies decides."""
    rules = {
        NO_ERROR: ~matches.wrong,
        Error.DUPLICATE: matches.own_iou > HIT_IOU,
        Error.POOR_BOX: matches.own_iou >= BACKGROUND_IOU,
        Error.WRONG_CLASS: matches.other_iou > HIT_IOU,
        Error.WRONG_CLASS_AND_POOR_BOX: matches.other_iou >= BACKGROUND_IOU,
    }
    return np.select(list(rules.values()), list(rules), Error.BACKGROUND)


def error_costs(matches: Matches, num_classes: int) -> dict[Error, float]:
    """How much mAP at IoU 0.5 (area) would rise if one kind of error were mended and the others stayed."""
    kinds, truth = error_kinds(matches), matches.truth
    counts, judged = matches.box_counts(num_classes), matches.hit | matches.wrong
    unfound = _unfound(matches, matches.hit)
    targets = np.where(kinds == Error.WRONG_CLASS, matches.other, matches.own)
    mendable = np.isin(kinds, (Error.WRONG_CLASS, Error.POOR_BOX)) & np.isin(targets, np.flatnonzero(unfound))

    def mean_ap(kept: np.ndarray, labels: np.ndarray, hit: np.ndarray, to_find: np.ndarray) -> float:
        curves = class_curves(labels[kept], hit[kept], to_find)
        # A class whose every box was a miss has nothing left to find once misses are mended.
        return fmean([curves[c].area if c in curves else 1 for c in np.flatnonzero(counts).tolist()] or [0])

    def mended(kind: Error) -> float:
        if kind is Error.MISSED:
            missed = np.setdiff1d(np.flatnonzero(unfound), targets[mendable])
            fewer = counts - np.bincount(truth.labels[missed], minlength=num_classes)
            return mean_ap(judged, matches.labels, matches.hit, fewer)
        # The best detection on a box that nothing found becomes its hit. The others of the kind are dropped.
        promoted = first_claims(targets, mendable & (kinds == kind))
        labels = matches.labels.copy()
        labels[promoted] = truth.labels[targets[promoted]]
        return mean_ap(judged & (kinds != kind) | promoted, labels, matches.hit | promoted, counts)

    before = mean_ap(judged, matches.labels, matches.hit, counts)
    return {kind: max(mended(kind) - before, 0) for kind in Error}


def confusion_matrix(matches: Matches, num_classes: int, conf: float) -> np.ndarray:
    """[C + 1, C + 1] counts among detections of at least `conf`: true class by detected class, then "nothing".

    Every box to find and every judged detection is counted once.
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
    """(image, row of `truth.boxes`) for boxes with no hit of at least `conf`, one to an image.

    Those never found come first, and among them those that fill most of their image, which have least excuse.
    """
    truth = matches.truth
    images = np.repeat(np.arange(len(truth)), np.diff(truth.starts))
    share = ((truth.boxes[:, 2:] - truth.boxes[:, :2]) / truth.sizes[images]).prod(axis=1)
    found_with = np.full(len(share), -np.inf)
    found_with[matches.own[matches.hit]] = matches.scores[matches.hit]
    order = np.lexsort((-share, found_with))
    missed = _unfound(matches, matches.hit & (matches.scores >= conf))
    rows = order[first_claims(images[order], missed[order])][:limit]
    return list(zip(images[rows].tolist(), rows.tolist(), strict=True))


def unlabelled(matches: Matches, conf: float, limit: int) -> list[int]:
    """The most confident detections, one to an image, that lie where nothing is labelled."""
    on_nothing = (error_kinds(matches) == Error.BACKGROUND) & (matches.scores >= conf)
    return np.flatnonzero(first_claims(matches.images, on_nothing))[:limit].tolist()


def _unfound(matches: Matches, hit: np.ndarray) -> np.ndarray:
    """[G] the boxes to find that none of the detections marked in `hit` found."""
    unfound = ~matches.truth.ignore
    unfound[matches.own[hit]] = False
    return unfound
