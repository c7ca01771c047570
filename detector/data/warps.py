"""Augmentation of a repeated batch that leaves its pixels alone, so that their cached features serve again.

The backbone's feature maps are zoomed, shifted and mirrored instead, and the boxes follow. Without this, the neck
learns the boxes of a repeated batch by heart.
"""

import numpy as np

from detector.data.augment.base import clipped, moved

SHIFT = 0.05  # how far a map may move past the point where its edge meets the input's, as a fraction of a side


def random_warp(strength: float, mirrors: bool, rng: np.random.Generator) -> np.ndarray:
    """Return [2, 2] float32: the x and y scales, and the x and y offsets as fractions of the input.

    Args:
        strength: The largest logarithm of the zoom. Each side is also stretched by itself, by half as much.
        mirrors: Whether half of the warps swap left and right, with a negative x scale.
        rng: The source of all randomness.
    """
    scale = np.exp(strength * (rng.uniform(-1, 1) + rng.uniform(-0.5, 0.5, 2)))
    centre = 0.5 + rng.uniform(-1, 1, 2) * (np.abs(scale - 1) / 2 + SHIFT)
    if mirrors and rng.random() < 0.5:
        scale[0] *= -1
    return np.array([scale, centre - scale / 2], np.float32)


def warped_boxes(boxes: np.ndarray, warp: np.ndarray) -> np.ndarray:
    """Return a sample's [N, 6] box rows after a warp from `random_warp`."""
    boxes = moved(boxes, *warp)
    boxes[:, [0, 2]] = np.sort(boxes[:, [0, 2]], axis=1)  # mirroring has swapped the sides
    return clipped(boxes)
