"""Cuts a large picture into overlapping tiles, so that its small objects are not lost when it is resized."""

import math

import numpy as np

OVERLAP = 0.2  # neighbouring tiles overlap by at least this fraction of a side


def windows(width: int, height: int, tile: int) -> np.ndarray:
    """Return the tiles that cover a picture, row by row, as [N, 4] int64 xyxy pixels.

    Each is a square of `tile` pixels, or smaller where the picture itself is.
    """
    lefts, tops = np.meshgrid(_starts(width, tile), _starts(height, tile))
    corners = np.stack([lefts.ravel(), tops.ravel()], axis=1)
    return np.hstack([corners, np.minimum(corners + tile, (width, height))])


def _starts(length: int, tile: int) -> np.ndarray:
    last = max(length - tile, 0)
    return np.linspace(0, last, math.ceil(last / (tile * (1 - OVERLAP))) + 1).round().astype(np.int64)
