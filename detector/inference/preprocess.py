"""From an image to the network's inputs: the one way in, for every runtime."""

import math
from typing import NamedTuple

import numpy as np

from detector.data.tiles import windows
from detector.inference.sources import Picture, decoded
from detector.media.resizing import PAD, fitted, resize
from detector.model.spec import GRID, ModelSpec, height_and_width


class View(NamedTuple):
    """What the network sees of a picture, or of one tile."""

    pixels: np.ndarray  # [H, W, 3] uint8 RGB, both sides multiples of GRID
    window: np.ndarray  # [4] xyxy, the part of the picture that it shows
    filled: tuple[int, int]  # the width and height that the window takes up, from the top left

    def to_picture(self, boxes: np.ndarray) -> np.ndarray:
        """[N, 4] boxes in pixels of the view to pixels of the picture, clipped to the window."""
        origin, size = self.window[:2], self.window[2:] - self.window[:2]
        corners = (boxes.reshape(-1, 2) * (size / self.filled)).clip(0, size) + origin
        return corners.reshape(-1, 4).astype(np.float32)


class Prepared(NamedTuple):
    picture: Picture
    size: tuple[int, int]  # width and height as displayed
    views: list[View]


def prepare(picture: Picture, spec: ModelSpec) -> Prepared:
    """Decode, cut and resize. The views depend on this picture alone, so no result depends on its batch."""
    needed = max(height_and_width(spec.size)) * (1 if spec.letterbox else 2)  # stretching needs the short side too
    pixels, (width, height) = decoded(picture, None if spec.tile else needed)
    if spec.tile:
        views = [_view(pixels[w[1] : w[3], w[0] : w[2]], w, spec) for w in windows(width, height, spec.tile)]
    else:
        views = [_view(pixels, np.array([0, 0, width, height]), spec)]
    return Prepared(picture, (width, height), views)


def _view(pixels: np.ndarray, window: np.ndarray, spec: ModelSpec) -> View:
    height, width = height_and_width(spec.size)
    if spec.letterbox:
        x1, y1, x2, y2 = window.tolist()
        width, height = fitted(x2 - x1, y2 - y1, spec.size)
    canvas = np.full((math.ceil(height / GRID) * GRID, math.ceil(width / GRID) * GRID, 3), PAD, np.uint8)
    canvas[:height, :width] = resize(pixels, width, height)
    return View(canvas, window, (width, height))
