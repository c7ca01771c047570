"""Transforms that fill this step's input: with one picture, with four, or with a blend of two."""

import math
import random
from collections.abc import Sequence

import cv2
import numpy as np

from detector.data.augment.base import Context, Sample, SampleTransform, cut, moved
from detector.data.resizing import PAD, resize

Window = tuple[int, int, int, int]  # x1, y1, x2, y2 in pixels


def place(sample: Sample, context: Context, rng: random.Random, zoom: float = 1.0, shift: float = 0.0) -> Sample:
    """Resize the sample to `zoom` times the size that fits the input, and put it there at a random place."""
    canvas = np.full((context.height, context.width, 3), PAD, np.uint8)
    whole = (0, 0, context.width, context.height)
    return Sample(canvas, _paste(canvas, whole, sample, _zooms(sample, context, zoom), shift, rng))


class Place(SampleTransform):
    """Resize to this step's input, by a random `zoom`, and move by up to `shift` of a side beyond where it fits."""

    def __init__(self, zoom: Sequence[float] = (1.0, 1.0), shift: float = 0.0, p: float = 1.0) -> None:
        super().__init__(p=p)
        self.zoom, self.shift = zoom, shift

    def transform(self, sample: Sample, context: Context) -> Sample:
        return place(sample, context, self.py_random, _log_uniform(self.py_random, self.zoom), self.shift)


class Mosaic(SampleTransform):
    """Split the input at a random point, and fill three of the four parts from other pictures (as in YOLOv4)."""

    def __init__(self, zoom: Sequence[float] = (0.5, 1.0), p: float = 1.0) -> None:
        super().__init__(p=p)
        self.zoom = zoom

    def transform(self, sample: Sample, context: Context) -> Sample:
        rng, height, width = self.py_random, context.height, context.width
        x, y = (round(side * rng.uniform(0.3, 0.7)) for side in (width, height))
        windows = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
        rng.shuffle(windows)
        canvas, boxes = np.full((height, width, 3), PAD, np.uint8), []
        for window, part in zip(windows, [sample, *(context.another() for _ in range(3))], strict=True):
            boxes.append(_paste(canvas, window, part, _zooms(part, context, _log_uniform(rng, self.zoom)), 0, rng))
        return Sample(canvas, np.concatenate(boxes))


class MixUp(SampleTransform):
    """Blend with another picture and keep the boxes of both (Zhang et al., "Bag of Freebies")."""

    def __init__(self, alpha: float = 8.0, p: float = 0.5) -> None:
        """The blend is drawn from Beta(`alpha`, `alpha`). Boxes are not weighted, so both must stay easy to see."""
        super().__init__(p=p)
        self.alpha = alpha

    def transform(self, sample: Sample, context: Context) -> Sample:
        height, width = sample.image.shape[:2]
        other = place(context.another(), context._replace(height=height, width=width), self.py_random)
        share = self.py_random.betavariate(self.alpha, self.alpha)
        image = cv2.addWeighted(sample.image, share, other.image, 1 - share, 0)
        return Sample(image, np.concatenate([sample.boxes, other.boxes]))


def _log_uniform(rng: random.Random, bounds: Sequence[float]) -> float:
    return math.exp(rng.uniform(math.log(bounds[0]), math.log(bounds[1])))


def _zooms(sample: Sample, context: Context, zoom: float) -> tuple[float, float]:
    x, y = zoom * context.width / sample.image.shape[1], zoom * context.height / sample.image.shape[0]
    return (min(x, y),) * 2 if context.letterbox else (x, y)


def _paste(
    canvas: np.ndarray, window: Window, sample: Sample, zooms: tuple[float, float], shift: float, rng: random.Random
) -> np.ndarray:
    """Draw the zoomed sample into a window of the canvas, resizing only the part that shows. Returns its boxes."""
    sx1, sx2, x1, x2 = _spans(sample.image.shape[1], zooms[0], window[0], window[2], shift, rng)
    sy1, sy2, y1, y2 = _spans(sample.image.shape[0], zooms[1], window[1], window[3], shift, rng)
    image, boxes = cut(sample, sx1, sy1, sx2, sy2)
    canvas[y1:y2, x1:x2] = resize(image, x2 - x1, y2 - y1)
    height, width = canvas.shape[:2]
    return moved(boxes, ((x2 - x1) / width, (y2 - y1) / height), (x1 / width, y1 / height))


def _spans(
    length: int, zoom: float, start: int, end: int, shift: float, rng: random.Random
) -> tuple[int, int, int, int]:
    """Along one axis: the span of the source that shows, and the span of the canvas where it does. Neither is empty."""
    spare, beyond = end - start - length * zoom, shift * min(end - start, length * zoom)
    offset = start + rng.uniform(min(spare, 0) - beyond, max(spare, 0) + beyond)
    first = min(max(start, round(offset)), end - 1)
    last = max(min(end, round(offset + length * zoom)), first + 1)
    source = min(max(0, round((first - offset) / zoom)), length - 1)
    return source, max(min(length, round((last - offset) / zoom)), source + 1), first, last
