"""Labels that are probably wrong, found by where a trained model disagrees with them.

A model learns what most labels say, so it contradicts the few bad ones, even on the images that it was trained on.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

import numpy as np

from detector.metrics.errors import BACKGROUND_IOU
from detector.metrics.matching import HIT_IOU, NO_BOX, Matches, first_claims, groups

LOOSE_IOU, GOOD_IOU = 0.3, 0.7  # between these, a detection goes from not confirming a label to confirming it fully
SURE_QUANTILE = 0.75  # of a class's correct detections: at this score, the model is as sure as it gets
LONE_EVIDENCE = 0.6  # the weight of a finding that only a label, or only a detection, speaks for
MIN_SUSPICION = 0.25
MIN_RIVAL = 0.1  # a less sure detection does not contradict a label
MIN_HITS = 10  # a class with fewer is judged by the scores of all classes
NO_DETECTION = -1


class Fault(Enum):
    """What seems to be wrong with a label."""

    MISSING_BOX = "missing box"
    WRONG_CLASS = "wrong class"
    SHIFTED_BOX = "shifted box"
    BOX_ON_NOTHING = "box on nothing"


@dataclass(frozen=True)
class Suspect:
    """One disagreement between the model and the labels.

    Attributes:
        suspicion: from 0 to 1. It ranks the suspects, and is not a probability.
        image: an index into `matches.truth`.
        box: the label's row of `matches.truth.boxes`, or None for a missing box.
        detection: the row of `matches` that contradicts the label, or None for a box on nothing.
    """

    fault: Fault
    suspicion: float
    image: int
    box: int | None
    detection: int | None


def find_suspects(matches: Matches, num_classes: int) -> list[Suspect]:
    """Return the labels that are probably wrong or missing, the likeliest first.

    A label is doubtful if no detection confirms it, and a detection is unexplained if no label fits it. Where the two
    meet, the label has the wrong class or is shifted. Either one alone is weaker evidence, and counts by how reliable
    the model is for that class.
    """
    sureness = _sureness(matches, num_classes)
    doubt = _doubt(matches, sureness)
    rivals, is_other_class = _rivals(matches, sureness)
    has_rival = rivals != NO_DETECTION

    wanted = ~matches.truth.ignore
    confirmed = np.bincount(matches.truth.labels[wanted], 1 - doubt[wanted], num_classes)
    recall = confirmed / (matches.box_counts(num_classes) + 1)
    evidence = LONE_EVIDENCE * recall[matches.truth.labels]
    evidence[has_rival] += (1 - evidence[has_rival]) * sureness[rivals[has_rival]]
    suspicion, box_images = doubt * evidence, matches.box_images

    # The rival of a label that other detections confirm is another object, and not that label's true place.
    suspects = _missing_boxes(matches, sureness, rivals[has_rival & (doubt >= 0.5)], num_classes)
    for box in np.flatnonzero(suspicion >= MIN_SUSPICION).tolist():
        fault, rival = Fault.BOX_ON_NOTHING, None
        if has_rival[box]:
            fault, rival = Fault.WRONG_CLASS if is_other_class[box] else Fault.SHIFTED_BOX, int(rivals[box])
        suspects.append(Suspect(fault, float(suspicion[box]), int(box_images[box]), box, rival))
    return sorted(suspects, key=lambda suspect: -suspect.suspicion)


def suspect_images(suspects: Sequence[Suspect], matches: Matches) -> list[tuple[float, list[Suspect]]]:
    """Group sorted suspects by their image, and rank the images.

    An image is as suspicious as its worst suspect, and more so the larger the part of its objects that is in doubt.

    Returns:
        For each image with suspects, its suspicion from 0 to 1 and its suspects. The likeliest come first.
    """
    by_image = defaultdict(list)
    for suspect in suspects:
        by_image[suspect.image].append(suspect)
    ranked, labelled = [], np.diff(matches.truth.starts).tolist()
    for image, own in by_image.items():
        worst, *others = own
        objects = labelled[image] + sum(suspect.fault is Fault.MISSING_BOX for suspect in own)
        in_doubt = sum(suspect.suspicion for suspect in others) / objects
        ranked.append((worst.suspicion + (1 - worst.suspicion) * in_doubt, own))
    return sorted(ranked, key=lambda pair: -pair[0])


def _doubt(matches: Matches, sureness: np.ndarray) -> np.ndarray:
    """Return [G] values from 0, for a label that a sure detection fits well, to 1, for one that none fits."""
    fit = np.interp(matches.own_iou, (LOOSE_IOU, GOOD_IOU), (0, 1))
    support = np.zeros(len(matches.truth.boxes))
    np.maximum.at(support, matches.own[fit > 0], (sureness * fit)[fit > 0])
    return np.where(matches.truth.ignore, 0, 1 - support)


def _rivals(matches: Matches, sureness: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the best unexplained detection that contradicts each label.

    Returns:
        [G] its row, or NO_DETECTION, and [G] whether it has another class, as opposed to another place.
    """
    is_unexplained = (matches.own_iou < GOOD_IOU) & ~matches.excused & ~matches.in_crowd & (sureness >= MIN_RIVAL)
    is_on_other_class = (matches.other_iou > HIT_IOU) & (matches.other_iou > matches.own_iou)
    is_near_own_class = matches.own_iou >= BACKGROUND_IOU
    boxes = np.select([is_on_other_class, is_near_own_class], [matches.other, matches.own], NO_BOX)
    rows = np.flatnonzero(first_claims(boxes, is_unexplained & (boxes != NO_BOX)))
    rivals, is_other_class = np.full(len(matches.truth.boxes), NO_DETECTION), np.zeros(len(matches.truth.boxes), bool)
    rivals[boxes[rows]], is_other_class[boxes[rows]] = rows, is_on_other_class[rows]
    return rivals, is_other_class


def _missing_boxes(matches: Matches, sureness: np.ndarray, reported: np.ndarray, num_classes: int) -> list[Suspect]:
    """Return the sure detections that have no label, except for the rows that are `reported` with a label."""
    hits = np.bincount(matches.labels[matches.hit], sureness[matches.hit], num_classes)
    # Squaring keeps the long tail of very unsure detections from outweighing the hits.
    false_alarms = np.bincount(matches.labels[matches.wrong], sureness[matches.wrong] ** 2, num_classes)
    precision = hits / (hits + false_alarms + 1)
    is_unlabelled = matches.wrong & (np.maximum(matches.own_iou, matches.other_iou) <= HIT_IOU)
    is_unlabelled[reported] = False
    suspicion = LONE_EVIDENCE * precision[matches.labels] * sureness
    rows = np.flatnonzero(is_unlabelled & (suspicion >= MIN_SUSPICION)).tolist()
    return [Suspect(Fault.MISSING_BOX, float(suspicion[row]), int(matches.images[row]), None, row) for row in rows]


def _sureness(matches: Matches, num_classes: int) -> np.ndarray:
    """Return each detection's [D] score on a scale from 0 to 1, where 1 is a high score for its class."""
    scores = matches.scores[matches.hit]
    overall = np.quantile(scores, SURE_QUANTILE) if len(scores) else 1
    by_class = groups(matches.labels[matches.hit], num_classes)
    sure = np.full(num_classes, overall, float)
    for label, rows in enumerate(by_class):
        if len(rows) >= MIN_HITS:
            sure[label] = np.quantile(scores[rows], SURE_QUANTILE)
    return (matches.scores / sure.clip(1e-6)[matches.labels]).clip(0, 1)
