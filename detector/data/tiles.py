"""Cutting a large picture into tiles, so that its small objects are not shrunk away."""

import math

import numpy as np

OVERLAP = 0.2  # the least share of a tile that its neighbour also sees


def windows(width: int, height: int, tile: int) -> np.ndarray:
    """[N, 4] int64 xyxy windows that cover a picture, row by row: squares of `tile`, or less if the picture is."""
    lefts, tops = np.meshgrid(_starts(width, tile), _starts(height, tile))
    corners = np.stack([lefts.ravel(), tops.ravel()], axis=1)
    return np.hstack([corners, np.minimum(corners + tile, (width, height))])


def _starts(length: int, tile: int) -> np.ndarray:
    last = max(length - tile, 0)
    return np.linspace(0, last, math.ceil(last / (tile * (1 - OVERLAP))) + 1).round().astype(np.int64)
