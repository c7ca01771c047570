"""Box voting (Gidaris and Komodakis, 2015). Many priors answer for an object, and their mean beats the best one."""

import numpy as np

from detector.boxes.nms import BLOCK, overlaps

VOTER_IOU = 0.5
VOTER_SHARE = 0.5  # of the kept box's score
VOTED_ABOVE = 0.05  # weaker boxes are many, and placing them better adds nothing to AP


def lowest_voter(conf: float) -> float:
    """No prior that scores this or less has a say in a box that scores above `conf`."""
    return VOTER_SHARE * max(conf, VOTED_ABOVE)


def voted(
    boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, voters: np.ndarray, votes: np.ndarray, iou: float
) -> np.ndarray:
    """Each kept box, moved to the weighted mean of the predictions around it, itself among them.

    A weight is the product of how far the overlap exceeds `iou`, and how far the score for the box's class exceeds
    `VOTER_SHARE` of the box's own. Both fade to 0, so a small change in the predictions never makes a box jump.

    Args:
        boxes, scores, labels: [N, 4], [N] and [N], best first.
        voters, votes: all [K, 4] predicted boxes, and their [K, C] scores.
    """
    boxes, count = boxes.copy(), np.count_nonzero(scores > VOTED_ABOVE)
    for start in range(0, count, BLOCK):
        block = slice(start, min(start + BLOCK, count))
        heard = np.unique(np.flatnonzero(votes > lowest_voter(scores[block][-1])) // votes.shape[1])
        weights = np.maximum(votes[heard][:, labels[block]].T - VOTER_SHARE * scores[block, None], 0)
        weights *= np.maximum(overlaps(boxes[block], voters[heard]) - iou, 0)
        totals = weights.sum(axis=1, keepdims=True)
        # Not `@`: that would start BLAS's threads beside the network's.
        np.divide(np.einsum("nk,kc->nc", weights, voters[heard]), totals, out=boxes[block], where=totals > 0)
    return boxes
