"""Turn a picture into the network's inputs, in the same way for every runtime."""

import math
from typing import NamedTuple

import numpy as np

from detector.data.tiles import windows
from detector.inference.sources import Picture, decoded
from detector.media.resizing import DARKNET_PAD, PAD, fitted, resize
from detector.model.spec import GRID, ModelSpec, height_and_width


class View(NamedTuple):
    """One input of the network: a whole picture or one tile of it, resized and padded."""

    pixels: np.ndarray  # [H, W, 3] uint8 RGB, both sides multiples of GRID
    window: np.ndarray  # [4] xyxy, the part of the picture that it shows
    filled: tuple[int, int]  # the width and height that the window takes up in `pixels`
    offset: tuple[int, int] = (0, 0)  # the padding to the left of the window and above it

    def to_picture(self, boxes: np.ndarray) -> np.ndarray:
        """Convert [N, 4] xyxy boxes from pixels of the view to pixels of the picture, and clip them to the window."""
        origin, size = self.window[:2], self.window[2:] - self.window[:2]
        corners = (boxes.reshape(-1, 2) - self.offset) * (size / self.filled)
        return (corners.clip(0, size) + origin).reshape(-1, 4).astype(np.float32)


class Prepared(NamedTuple):
    """A picture, and the inputs that were made of it."""

    picture: Picture
    size: tuple[int, int]  # width and height as displayed
    views: list[View]


def prepare(picture: Picture, spec: ModelSpec) -> Prepared:
    """Decode a picture, cut it into tiles if the model uses them, and resize each part.

    The views depend on this picture alone, so no result depends on the other pictures in its batch.
    """
    if spec.tile:
        pixels, (width, height) = decoded(picture)
        views = [_view(pixels[w[1] : w[3], w[0] : w[2]], w, spec) for w in windows(width, height, spec.tile)]
    else:
        long_side = max(height_and_width(spec.size))
        # A stretched picture needs enough pixels on its short side too.
        pixels, (width, height) = decoded(picture, long_side if spec.letterbox else 2 * long_side)
        views = [_view(pixels, np.array([0, 0, width, height]), spec)]
    return Prepared(picture, (width, height), views)


def _view(pixels: np.ndarray, window: np.ndarray, spec: ModelSpec) -> View:
    height, width = height_and_width(spec.size)
    if not spec.letterbox:
        return View(resize(pixels, width, height), window, (width, height))
    x1, y1, x2, y2 = window.tolist()
    if spec.centred:
        canvas = np.full((height, width, 3), DARKNET_PAD, np.uint8)
        filled = _fitted_as_in_darknet(x2 - x1, y2 - y1, width, height)
        left, top = (width - filled[0]) // 2, (height - filled[1]) // 2
    else:
        filled = fitted(x2 - x1, y2 - y1, spec.size)
        if not spec.fixed:
            width, height = (math.ceil(side / GRID) * GRID for side in filled)
        canvas = np.full((height, width, 3), PAD, np.uint8)
        left, top = 0, 0
    canvas[top : top + filled[1], left : left + filled[0]] = resize(pixels, *filled)
    return View(canvas, window, filled, (left, top))


def _fitted_as_in_darknet(width: int, height: int, max_width: int, max_height: int) -> tuple[int, int]:
    """Return the size of a picture that is scaled to just fit. Darknet rounds the shorter side down."""
    if max_width * height < max_height * width:
        return max_width, max(height * max_width // width, 1)
    return max(width * max_height // height, 1), max_height
