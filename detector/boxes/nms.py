"""Non-maximum suppression. NumPy only, so that an exported model needs no torch."""

import numpy as np

BLOCK = 128  # boxes settled at a time


def overlaps(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """[N, M] intersection over union of [N, 4] and [M, 4]; 0 for a box of no area."""
    ax1, ay1, ax2, ay2 = a.T[..., None]
    bx1, by1, bx2, by2 = np.ascontiguousarray(b.T)
    shared = np.maximum(np.minimum(ax2, bx2) - np.maximum(ax1, bx1), 0)
    shared *= np.maximum(np.minimum(ay2, by2) - np.maximum(ay1, by1), 0)
    return shared / np.maximum((ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - shared, 1e-9)


def nms(boxes: np.ndarray, labels: np.ndarray | None, iou: float, limit: int) -> np.ndarray:
    """Greedy NMS of all classes at once. It works down the list in blocks, and stops as soon as it has enough.

    Args:
        boxes: [N, 4], best first.
        labels: [N]; only boxes of one label suppress each other. None lets any box suppress any other.

    Returns:
        The rising indices of the first `limit` boxes that overlap no better survivor by more than `iou`.
    """

    def clashes(these: np.ndarray, those: np.ndarray) -> np.ndarray:
        close = overlaps(boxes[these], boxes[those]) > iou
        return close if labels is None else close & (labels[these, None] == labels[those])

    kept = np.empty(0, np.int64)
    for start in range(0, len(boxes), BLOCK):
        block = np.arange(start, min(start + BLOCK, len(boxes)))
        if len(kept):
            block = block[~clashes(block, kept).any(axis=1)]
        kept = np.concatenate([kept, block[_survivors(np.triu(clashes(block, block), 1))]])
        if len(kept) >= limit:
            break
    return kept[:limit]


def _survivors(beats: np.ndarray) -> np.ndarray:
    """Only a survivor suppresses. Applying that rule until nothing changes gives greedy NMS's answer, in few rounds."""
    alive = np.ones(len(beats), bool)
    while not np.array_equal(alive, unbeaten := np.logical_not(beats[alive].any(axis=0))):
        alive = unbeaten
    return alive
