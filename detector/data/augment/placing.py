"""The transforms that fill the network's input: with one picture, with four, or with a blend of two."""

import math
import random
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from detector.data.augment.base import Context, Sample, SampleTransform, clipped, moved
from detector.data.augment.checks import interval, number
from detector.data.augment.geometric import GeometricTransform, Placement, Window
from detector.media.resizing import PAD, resize

ZOOM_LIMITS = 0.01, 100


class MosaicSample(Sample):
    """A sample whose parts have each been zoomed and placed already."""


class Place(GeometricTransform):
    """Resize the picture to the network's input with a random zoom, and put it at a random place on grey.

    In an `A.Compose`, the result has the size of the picture itself. A mosaic is left as it is, since it has its own
    zoom, and resizing it again would only blur it.

    Args:
        zoom: The range of the zoom. At 1, the picture just fits the input.
        shift: How far the picture may move past the point where its edge meets the input's, as a fraction of a side.
        p: The probability of applying the transform.
    """

    def __init__(self, zoom: Sequence[float] = (1.0, 1.0), shift: float = 0.0, p: float = 1.0) -> None:
        super().__init__(p=p)
        self.zoom = interval("zoom", zoom, *ZOOM_LIMITS)
        self.shift = number("shift", shift, 0, 1)

    def transform(self, sample: Sample, context: Context) -> Sample:
        if isinstance(sample, MosaicSample):
            return sample
        return place(sample, context, self.py_random, _log_uniform(self.py_random, self.zoom), self.shift)

    def placement(self, height: int, width: int, boxes: np.ndarray) -> Placement:
        zoom = _log_uniform(self.py_random, self.zoom)
        source_x1, source_x2, x1, x2 = _random_span(width, zoom, 0, width, self.shift, self.py_random)
        source_y1, source_y2, y1, y2 = _random_span(height, zoom, 0, height, self.shift, self.py_random)
        return Placement((source_x1, source_y1, source_x2, source_y2), (x1, y1, x2, y2), height, width)


class Mosaic(SampleTransform):
    """Split the input in four at a random point, and fill three of the parts with other pictures, as in YOLOv4.

    Args:
        zoom: The range of each picture's zoom. At 1, it would just fit the whole input.
        p: The probability of applying the transform.
    """

    def __init__(self, zoom: Sequence[float] = (0.5, 1.0), p: float = 1.0) -> None:
        super().__init__(p=p)
        self.zoom = interval("zoom", zoom, *ZOOM_LIMITS)

    def transform(self, sample: Sample, context: Context) -> Sample:
        rng, height, width = self.py_random, context.height, context.width
        x, y = (round(side * rng.uniform(0.3, 0.7)) for side in (width, height))
        windows = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
        rng.shuffle(windows)
        samples = [sample, context.another(), context.another(), context.another()]
        parts = [_Part(one, window, _log_uniform(rng, self.zoom)) for one, window in zip(samples, windows, strict=True)]
        return MosaicSample(*_collage(parts, context, 0, rng))


class MixUp(SampleTransform):
    """Blend the picture with another, and keep the boxes of both (Zhang et al., "Bag of Freebies").

    Args:
        alpha: The weight of the blend is drawn from Beta(`alpha`, `alpha`). The boxes of both pictures count in full,
            so the default keeps the weight near one half.
        p: The probability of applying the transform.
    """

    def __init__(self, alpha: float = 8.0, p: float = 0.5) -> None:
        super().__init__(p=p)
        self.alpha = number("alpha", alpha, 0.001, 10_000)

    def transform(self, sample: Sample, context: Context) -> Sample:
        height, width = sample.image.shape[:2]
        other = place(context.another(), context._replace(height=height, width=width), self.py_random)
        weight = self.py_random.betavariate(self.alpha, self.alpha)
        image = cv2.addWeighted(sample.image, weight, other.image, 1 - weight, 0)
        return Sample(image, np.concatenate([sample.boxes, other.boxes]))


def place(sample: Sample, context: Context, rng: random.Random, zoom: float = 1.0, shift: float = 0.0) -> Sample:
    """Return the sample at a random place in the network's input. `zoom` and `shift` are as in `Place`."""
    return _collage([_Part(sample, (0, 0, context.width, context.height), zoom)], context, shift, rng)


class _Part(NamedTuple):
    sample: Sample
    window: Window  # of the input
    zoom: float


def _log_uniform(rng: random.Random, bounds: Sequence[float]) -> float:
    return math.exp(rng.uniform(math.log(bounds[0]), math.log(bounds[1])))


def _collage(parts: Sequence[_Part], context: Context, shift: float, rng: random.Random) -> Sample:
    """Draw each sample into its window of the input. Only the region that ends up visible is resized."""
    canvas = np.full((context.height, context.width, 3), PAD, np.uint8)
    box_moves = []  # for each part: its boxes' scale and offset, and the two corners to clip them to, in pixels
    for sample, (left, top, right, bottom), zoom in parts:
        height, width = sample.image.shape[:2]
        zoom_x, zoom_y = zoom * context.width / width, zoom * context.height / height
        if context.letterbox:
            zoom_x = zoom_y = min(zoom_x, zoom_y)
        source_x1, source_x2, x1, x2 = _random_span(width, zoom_x, left, right, shift, rng)
        source_y1, source_y2, y1, y2 = _random_span(height, zoom_y, top, bottom, shift, rng)
        canvas[y1:y2, x1:x2] = resize(sample.image[source_y1:source_y2, source_x1:source_x2], x2 - x1, y2 - y1)
        # Rounding to whole pixels has changed the zoom a little, and the boxes must follow.
        zoom_x, zoom_y = (x2 - x1) / (source_x2 - source_x1), (y2 - y1) / (source_y2 - source_y1)
        origin = (x1 - source_x1 * zoom_x, y1 - source_y1 * zoom_y)
        box_moves.append([(width * zoom_x, height * zoom_y), origin, (x1, y1), (x2, y2)])
    # The boxes of all parts move at once: they are so few that each call into NumPy costs more than its work.
    boxes = [part.sample.boxes for part in parts]
    in_fractions = (np.array(box_moves) / (context.width, context.height)).astype(np.float32)
    scale, offset, low, high = in_fractions.repeat([len(rows) for rows in boxes], axis=0).swapaxes(0, 1)
    return Sample(canvas, clipped(moved(np.concatenate(boxes), scale, offset), low, high))


def _random_span(
    length: int, zoom: float, start: int, end: int, shift: float, rng: random.Random
) -> tuple[int, int, int, int]:
    """Along one axis, put a picture of `length` pixels at a random place in the window from `start` to `end`.

    Returns:
        The start and end of the picture's visible pixels, and the start and end of where they go. Neither is empty.
    """
    slack = end - start - length * zoom  # negative if the picture is larger than the window
    overshoot = shift * min(end - start, length * zoom)
    offset = start + rng.uniform(min(slack, 0) - overshoot, max(slack, 0) + overshoot)
    target_start = min(max(start, round(offset)), end - 1)
    target_end = max(min(end, round(offset + length * zoom)), target_start + 1)
    source_start = min(max(0, round((target_start - offset) / zoom)), length - 1)
    source_end = max(min(length, round((target_end - offset) / zoom)), source_start + 1)
    return source_start, source_end, target_start, target_end
