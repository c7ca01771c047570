"""Anchors, and fitting them to a data set. It needs no torch, so that `inspect` and exported models start fast."""

from dataclasses import dataclass

import numpy as np

MAX_SHAPES = 5000  # the number of boxes that are sampled; more would not move the clusters
# Each box is resized at random by up to this much in log scale, as augmentation would resize it. Otherwise a set whose
# boxes all have one size would get nine equal anchors.
JITTER = 0.25


@dataclass(frozen=True)
class Scale:
    """One output layer of the network: a grid with the same anchors in every cell."""

    stride: int  # the side of a cell, in pixels
    anchors: tuple[tuple[float, float], ...]  # width and height in pixels, the same at every input size
    scale_x_y: float = 1.0  # the width, in cells, of the range that a predicted centre can reach


def shape_iou(shapes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """Return the [N, A] IoUs of [N, 2] and [A, 2] widths and heights, as if all boxes had the same centre."""
    intersection = np.minimum(shapes[:, None, 0], anchors[:, 0]) * np.minimum(shapes[:, None, 1], anchors[:, 1])
    return intersection / (shapes.prod(axis=1)[:, None] + anchors.prod(axis=1) - intersection)


def fit_anchors(shapes: np.ndarray, count: int) -> np.ndarray:
    """Cluster box shapes by k-means with the IoU distance (Redmon and Farhadi, "YOLO9000").

    The same boxes always give the same anchors, in whatever order they come.

    Args:
        shapes: [N, 2] positive widths and heights, with N >= 1.
        count: The number of anchors.

    Returns:
        [count, 2] widths and heights in the unit of `shapes`, the smallest area first.
    """
    rng = np.random.default_rng(0)
    shapes = shapes[np.lexsort(shapes.T)][rng.integers(len(shapes), size=MAX_SHAPES)]
    logs = np.log(shapes) + rng.uniform(-JITTER, JITTER, (MAX_SHAPES, 1))
    shapes = np.exp(logs)
    rank_by_area = np.argsort(np.argsort(logs.sum(axis=1)))
    nearest = rank_by_area * count // MAX_SHAPES  # the first clusters hold equally many boxes
    anchors = np.ones((count, 2))
    for _ in range(30):
        for cluster in np.unique(nearest):
            anchors[cluster] = np.exp(logs[nearest == cluster].mean(axis=0))
        nearest = shape_iou(shapes, anchors).argmax(axis=1)
    return anchors[np.argsort(anchors.prod(axis=1))]
