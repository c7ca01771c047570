"""Non-maximum suppression (NMS). It uses only NumPy, so that an exported model runs without torch."""

import numpy as np

BLOCK = 128  # the number of boxes that are compared at once


def overlaps(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the [N, M] IoUs of [N, 4] and [M, 4] xyxy boxes. An empty box gives 0."""
    ax1, ay1, ax2, ay2 = a.T[..., None]
    bx1, by1, bx2, by2 = np.ascontiguousarray(b.T)
    intersection = np.maximum(np.minimum(ax2, bx2) - np.maximum(ax1, bx1), 0)
    intersection *= np.maximum(np.minimum(ay2, by2) - np.maximum(ay1, by1), 0)
    return intersection / np.maximum((ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - intersection, 1e-9)


def nms(boxes: np.ndarray, labels: np.ndarray | None, iou: float, limit: int) -> np.ndarray:
    """Run greedy NMS on all classes at once. It works down the list in blocks, and stops when it has enough boxes.

    Args:
        boxes: [N, 4] xyxy boxes, the highest score first.
        labels: [N] classes. Only boxes of the same class suppress each other; with None, all boxes do.
        iou: A box is suppressed if its IoU with a better box that is kept exceeds this.
        limit: The most boxes to keep.

    Returns:
        The indices of the kept boxes, in rising order.
    """

    def conflicts(these: np.ndarray, those: np.ndarray) -> np.ndarray:
        close = overlaps(boxes[these], boxes[those]) > iou
        return close if labels is None else close & (labels[these, None] == labels[those])

    kept = np.empty(0, np.int64)
    for start in range(0, len(boxes), BLOCK):
        block = np.arange(start, min(start + BLOCK, len(boxes)))
        if len(kept):
            block = block[~conflicts(block, kept).any(axis=1)]
        kept = np.concatenate([kept, block[_survivors(np.triu(conflicts(block, block), 1))]])
        if len(kept) >= limit:
            break
    return kept[:limit]


def _survivors(suppresses: np.ndarray) -> np.ndarray:
    """Return [N] bool, the boxes that are kept, given [N, N] bool that says which box would suppress which.

    Only a kept box suppresses others. Applying that rule until nothing changes gives the result of greedy NMS.
    """
    alive = np.ones(len(suppresses), bool)
    while not np.array_equal(alive, unsuppressed := np.logical_not(suppresses[alive].any(axis=0))):
        alive = unsuppressed
    return alive
