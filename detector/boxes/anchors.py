"""Anchors, and fitting them to a data set. NumPy only, so that `inspect` and exported models need no torch."""

from dataclasses import dataclass

import numpy as np

MAX_SHAPES = 5000  # more do not move the clusters
JITTER = 0.25  # log scale; augmentation resizes boxes, and a set of equal boxes must not give equal anchors


@dataclass(frozen=True)
class Scale:
    """One output layer: a grid with the same anchors in every cell."""

    stride: int
    anchors: tuple[tuple[float, float], ...]  # width and height in pixels, the same at every input size
    scale_x_y: float = 1.0  # the width, in cells, of the range that a predicted centre can reach


def shape_iou(shapes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """[N, A] IoU of [N, 2] and [A, 2] widths and heights, as if they shared a centre."""
    shared = np.minimum(shapes[:, None, 0], anchors[:, 0]) * np.minimum(shapes[:, None, 1], anchors[:, 1])
    return shared / (shapes.prod(axis=1)[:, None] + anchors.prod(axis=1) - shared)


def fit_anchors(shapes: np.ndarray, count: int) -> np.ndarray:
    """k-means under the IoU distance (Redmon and Farhadi, "YOLO9000"). The same boxes always give the same anchors.

    Args:
        shapes: [N, 2] positive widths and heights, N >= 1.

    Returns:
        [count, 2] in the unit of `shapes`, smallest first.
    """
    rng = np.random.default_rng(0)
    shapes = shapes[np.lexsort(shapes.T)][rng.integers(len(shapes), size=MAX_SHAPES)]
    logs = np.log(shapes) + rng.uniform(-JITTER, JITTER, (MAX_SHAPES, 1))
    shapes = np.exp(logs)
    nearest = np.argsort(np.argsort(logs.sum(axis=1))) * count // MAX_SHAPES  # start from equal shares by area
    anchors = np.ones((count, 2))
    for _ in range(30):
        for cluster in np.unique(nearest):
            anchors[cluster] = np.exp(logs[nearest == cluster].mean(axis=0))
        nearest = shape_iou(shapes, anchors).argmax(axis=1)
    return anchors[np.argsort(anchors.prod(axis=1))]
