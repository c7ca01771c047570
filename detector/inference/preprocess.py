"""From an image to the network's inputs: the one way in, for every runtime."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detector.data.images import as_rgb, read_image
from detector.data.resizing import PAD, fitted, resize
from detector.data.tiles import windows
from detector.inference.sources import Frame, Picture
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
    if isinstance(picture, str | Path):
        # Tiles need every pixel, and stretching may need all of the short side.
        needed = max(height_and_width(spec.size)) * (1 if spec.letterbox else 2)
        pixels, (width, height) = read_image(Path(picture), None if spec.tile else needed)
    else:
        pixels = picture.pixels if isinstance(picture, Frame) else as_rgb(picture)
        height, width = pixels.shape[:2]
    if spec.tile:
        views = [_view(pixels[w[1] : w[3], w[0] : w[2]], w, spec) for w in windows(width, height, spec.tile)]
    else:
        views = [_view(pixels, np.array([0, 0, width, height]), spec)]
    return Prepared(picture, (width, height), views)


def fixed_shape(spec: ModelSpec) -> tuple[int, int] | None:
    """The height and width of every view, if they do not follow the picture's."""
    return None if spec.letterbox else height_and_width(spec.size)


def _view(pixels: np.ndarray, window: np.ndarray, spec: ModelSpec) -> View:
    if shape := fixed_shape(spec):
        height, width = shape
    else:
        width, height = fitted(*(window[2:] - window[:2]).tolist(), spec.size)
    canvas = np.full((math.ceil(height / GRID) * GRID, math.ceil(width / GRID) * GRID, 3), PAD, np.uint8)
    canvas[:height, :width] = resize(pixels, width, height)
    return View(canvas, window, (width, height))
