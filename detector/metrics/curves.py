"""Precision-recall curves, and the confidence threshold that balances the two."""

from dataclasses import dataclass

import numpy as np

from detector.metrics.matching import Matches, groups
from detector.model.spec import DEFAULT_CONF

MIN_BOXES = 30  # with fewer, the best threshold is mostly luck


@dataclass(frozen=True)
class Curve:
    """One class's interpolated precision-recall curve."""

    boxes: int  # how many there were to find
    precision: np.ndarray  # [H] the best precision at or after each of the H hits

    def at(self, points: int) -> np.ndarray:
        """Return the precision at `points` evenly spaced recalls from 0 to 1."""
        # The recalls are not formed as floats, in which 3 * 0.1 is more than 3 / 10.
        hits_needed = np.ceil(np.arange(points) * self.boxes / (points - 1)).astype(np.int64)
        return np.append(self.precision, 0)[np.clip(hits_needed - 1, 0, len(self.precision))]

    @property
    def area(self) -> float:
        """The area under the curve, which is VOC's AP from 2010 on."""
        return float(self.precision.sum() / self.boxes)


def class_curves(labels: np.ndarray, hit: np.ndarray, box_counts: np.ndarray) -> dict[int, Curve]:
    """Return the curve of each class that has boxes, by its label.

    Args:
        labels, hit: [D] the class of each detection, and whether it is right, sorted by falling score.
        box_counts: [C] how many boxes there are to find in each class.
    """
    curves = {}
    for label, rows in enumerate(groups(labels, len(box_counts))):
        if box_counts[label]:
            ranks = np.flatnonzero(hit[rows]) + 1
            precision = np.arange(1, len(ranks) + 1) / ranks
            curves[label] = Curve(int(box_counts[label]), np.maximum.accumulate(precision[::-1])[::-1])
    return curves


def best_confidence(matches: Matches) -> float:
    """Return the threshold with the best F1 over all classes, midway between the last score kept and the next."""
    boxes = np.count_nonzero(~matches.truth.ignore)
    if boxes < MIN_BOXES or not matches.hit.any():
        return DEFAULT_CONF
    judged = matches.hit | matches.wrong
    scores = matches.scores[judged].astype(np.float64)
    f1 = 2 * np.cumsum(matches.hit[judged]) / (np.arange(1, len(scores) + 1) + boxes)
    f1[:-1][scores[:-1] == scores[1:]] = 0  # no threshold can separate equal scores
    last_kept = f1.argmax()
    first_dropped = scores[last_kept + 1] if last_kept + 1 < len(scores) else min(scores[-1], 0)
    return float((scores[last_kept] + first_dropped) / 2)
