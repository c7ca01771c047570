"""Box voting (Gidaris and Komodakis, 2015).

Many priors predict each object, and the mean of their boxes is more accurate than the best-scoring box alone.
"""

import numpy as np

from detector.boxes.nms import BLOCK, overlaps

VOTER_IOU = 0.5
VOTER_SHARE = 0.5  # a voter scores more than this fraction of the kept box's score
VOTED_ABOVE = 0.05  # boxes that score less are not moved: they are many, and moving them adds nothing to AP


def lowest_voter(conf: float) -> float:
    """Return the score that a prediction must exceed to vote on any box that scores above `conf`."""
    return VOTER_SHARE * max(conf, VOTED_ABOVE)


def voted(
    boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, voters: np.ndarray, votes: np.ndarray, iou: float
) -> np.ndarray:
    """Move each box that NMS kept to the weighted mean of the predictions around it, itself included.

    A prediction's weight is the product of two margins: its IoU with the box above `iou`, and its score for the box's
    class above `VOTER_SHARE` of the box's score. Both fall smoothly to 0, so a box never jumps when the predictions
    change a little.

    Args:
        boxes: [N, 4] kept xyxy boxes, the highest score first.
        scores: [N] their scores.
        labels: [N] their classes.
        voters: [K, 4] all predicted boxes, before NMS.
        votes: [K, C] their scores for each class.
        iou: The IoU with a box that a prediction must exceed to vote on it.

    Returns:
        [N, 4] the moved boxes.
    """
    boxes, count = boxes.copy(), np.count_nonzero(scores > VOTED_ABOVE)
    for start in range(0, count, BLOCK):
        block = slice(start, min(start + BLOCK, count))
        eligible = np.unique(np.flatnonzero(votes > lowest_voter(scores[block][-1])) // votes.shape[1])
        weights = np.maximum(votes[eligible][:, labels[block]].T - VOTER_SHARE * scores[block, None], 0)
        weights *= np.maximum(overlaps(boxes[block], voters[eligible]) - iou, 0)
        totals = weights.sum(axis=1, keepdims=True)
        # einsum instead of `@`, whose BLAS threads would compete with the network's.
        np.divide(np.einsum("nk,kc->nc", weights, voters[eligible]), totals, out=boxes[block], where=totals > 0)
    return boxes
