"""Precision against recall, and the figures that are read off it."""

from dataclasses import dataclass

import numpy as np

from detector.metrics.matching import Matches, groups
from detector.model.spec import DEFAULT_CONF

MIN_BOXES = 30  # with fewer, the best threshold is mostly luck


@dataclass(frozen=True)
class Curve:
    """One class's interpolated precision-recall curve."""

    boxes: int  # how many there were to find
    precision: np.ndarray  # [H] the best precision at or after each hit

    def at(self, points: int) -> np.ndarray:
        """[points] the precision at evenly spaced recalls from 0 to 1."""
        hits_needed = -(-np.arange(points) * self.boxes // (points - 1))  # in integers, as 3 * 0.1 > 3 / 10
        return np.append(self.precision, 0)[np.clip(hits_needed - 1, 0, len(self.precision))]

    @property
    def area(self) -> float:
        return float(self.precision.sum() / self.boxes)


def class_curves(labels: np.ndarray, hit: np.ndarray, box_counts: np.ndarray) -> dict[int, Curve]:
    """The curve of each class that has boxes, from [D] labels and hits, best first, and [C] counts."""
    curves = {}
    for label, rows in enumerate(groups(labels, len(box_counts))):
        if box_counts[label]:
            ranks = np.flatnonzero(hit[rows]) + 1
            precision = np.arange(1, len(ranks) + 1) / ranks
            curves[label] = Curve(int(box_counts[label]), np.maximum.accumulate(precision[::-1])[::-1])
    return curves


def best_confidence(matches: Matches) -> float:
    """The threshold with the best F1 over all classes, midway between the last score kept and the first dropped."""
    boxes = np.count_nonzero(~matches.truth.ignore)
    if boxes < MIN_BOXES or not matches.hit.any():
        return DEFAULT_CONF
    judged = matches.hit | matches.wrong
    scores = matches.scores[judged].astype(np.float64)
    f1 = 2 * np.cumsum(matches.hit[judged]) / (np.arange(1, len(scores) + 1) + boxes)
    f1[:-1][scores[:-1] == scores[1:]] = 0  # no threshold parts equal scores
    last = f1.argmax()
    return float(np.append(scores, min(scores[-1], 0))[last : last + 2].mean())
