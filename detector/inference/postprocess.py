"""Turn a network's candidate boxes into detections, in the same way for every runtime."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from detector.boxes.nms import nms
from detector.boxes.voting import VOTER_IOU, voted
from detector.errors import UserError

NMS_IOU = 0.45
MAX_DET = 1000
MULTI_LABEL_BELOW = 0.05  # a lower conf is for measuring AP, which gains from a box's less likely classes too
SAME_BOX_IOU = 0.85  # boxes of two classes that overlap more are taken to be one object
CANDIDATES_PER_DETECTION = 20  # bounds the work of NMS, even for an untrained network at conf=0
MIN_CANDIDATES = 6000


@dataclass(frozen=True)
class Postprocess:
    """The thresholds that decide which candidates become detections."""

    conf: float | None = None  # the lowest score to report; None is the model's own
    nms_iou: float = NMS_IOU  # of two boxes of one class that overlap more, only the better is kept
    max_det: int = MAX_DET  # for each picture, or each tile
    multi_label: bool | None = None  # may one box have several classes? None: only below MULTI_LABEL_BELOW

    def __post_init__(self) -> None:
        for key, value in (("conf", self.conf), ("nms_iou", self.nms_iou)):
            if value is not None and not 0 <= value <= 1:
                raise UserError(f"{key}={value} does not work: it is a fraction from 0 to 1.")
        if self.max_det < 1:
            raise UserError(f"max_det={self.max_det} does not work: it is at least 1.")

    @property
    def voter_iou(self) -> float:
        """The overlap with a kept box above which a candidate votes on its position."""
        return max(VOTER_IOU, self.nms_iou)

    @property
    def same_box_iou(self) -> float:
        """The overlap above which only the better of two boxes is kept, whatever their classes."""
        return max(SAME_BOX_IOU, self.nms_iou)


class Candidates(NamedTuple):
    """A runtime's answer for one view. It may leave out the priors that have no score above `conf`."""

    boxes: np.ndarray  # [K, 4] float32 xyxy in pixels of the view
    scores: np.ndarray  # [K, C] float32, objectness times class probability


class Found(NamedTuple):
    """The detections in one view or picture, the best first."""

    boxes: np.ndarray  # [N, 4]
    scores: np.ndarray  # [N]
    labels: np.ndarray  # [N]

    def take(self, rows: np.ndarray) -> "Found":
        """Return the detections that a boolean mask or an array of indices selects."""
        return Found(self.boxes[rows], self.scores[rows], self.labels[rows])


def select(candidates: Candidates, settings: Postprocess, voting: bool = False) -> Found:
    """Apply the score threshold, NMS and box voting to one view's candidates.

    Args:
        candidates: a runtime's answer.
        settings: the thresholds. Its `conf` must be a number, not None.
        voting: whether each kept box moves to the weighted mean of the candidates around it.
    """
    assert settings.conf is not None
    multi_label = settings.conf < MULTI_LABEL_BELOW if settings.multi_label is None else settings.multi_label
    # An index into the flattened scores stands for a pair of a prior and a class.
    scores, class_count = candidates.scores.ravel(), candidates.scores.shape[1]
    pairs = np.flatnonzero(scores > settings.conf)
    most = max(MIN_CANDIDATES, CANDIDATES_PER_DETECTION * settings.max_det)
    if len(pairs) > most:
        pairs = np.sort(pairs[np.argpartition(scores[pairs], -most)[-most:]])
    pairs = pairs[np.argsort(-scores[pairs], kind="stable")]
    if not multi_label:
        _, best_of_each_prior = np.unique(pairs // class_count, return_index=True)
        pairs = pairs[np.sort(best_of_each_prior)]

    priors, labels = np.divmod(pairs, class_count)
    found = Found(candidates.boxes[priors], scores[pairs], labels)
    found = found.take(nms(found.boxes, found.labels, settings.nms_iou, settings.max_det))
    if voting:
        found = found._replace(boxes=voted(*found, *candidates, settings.voter_iou))
        # Voting may have moved two boxes onto each other.
        found = found.take(nms(found.boxes, found.labels, settings.nms_iou, settings.max_det))
    if not multi_label and len(np.unique(found.labels)) > 1:
        found = found.take(nms(found.boxes, None, settings.same_box_iou, settings.max_det))
    return found
