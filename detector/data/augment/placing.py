"""Transforms that fill this step's input: with one picture, with four, or with a blend of two."""

import math
import random
from collections.abc import Sequence

import cv2
import numpy as np

from detector.data.augment.base import Context, Sample, SampleTransform, clipped, moved
from detector.media.resizing import PAD, resize

Window = tuple[int, int, int, int]  # x1, y1, x2, y2 in pixels


class Filled(Sample):
    """A sample whose parts have each been zoomed and placed already."""


def place(sample: Sample, context: Context, rng: random.Random, zoom: float = 1.0, shift: float = 0.0) -> Sample:
    """Resize the sample to `zoom` times the size that fits the input, and put it there at a random place."""
    return _collage([(sample, (0, 0, context.width, context.height), zoom)], context, shift, rng)


class Place(SampleTransform):
    """Resize to this step's input, by a random `zoom`, and move by up to `shift` of a side beyond where it fits.

    A mosaic is left as it is: it has its own zoom, and a second resizing would only cost time and blur it.
    """

    def __init__(self, zoom: Sequence[float] = (1.0, 1.0), shift: float = 0.0, p: float = 1.0) -> None:
        super().__init__(p=p)
        self.zoom, self.shift = zoom, shift

    def transform(self, sample: Sample, context: Context) -> Sample:
        if isinstance(sample, Filled):
            return sample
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
        samples = [sample, context.another(), context.another(), context.another()]
        parts = [(part, window, _log_uniform(rng, self.zoom)) for part, window in zip(samples, windows, strict=True)]
        return Filled(*_collage(parts, context, 0, rng))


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


def _collage(
    parts: Sequence[tuple[Sample, Window, float]], context: Context, shift: float, rng: random.Random
) -> Sample:
    """Draw each sample, at its zoom, into its window of the input. Only the part that shows is resized."""
    canvas, frames = np.full((context.height, context.width, 3), PAD, np.uint8), []
    for sample, window, zoom in parts:
        (height, width, _), (across, down) = sample.image.shape, _zooms(sample, context, zoom)
        sx1, sx2, x1, x2 = _spans(width, across, window[0], window[2], shift, rng)
        sy1, sy2, y1, y2 = _spans(height, down, window[1], window[3], shift, rng)
        canvas[y1:y2, x1:x2] = resize(sample.image[sy1:sy2, sx1:sx2], x2 - x1, y2 - y1)
        across, down = (x2 - x1) / (sx2 - sx1), (y2 - y1) / (sy2 - sy1)  # as rounded to whole pixels
        frames.append([(width * across, height * down), (x1 - sx1 * across, y1 - sy1 * down), (x1, y1), (x2, y2)])
    # All boxes move at once, since with so few of them each call into numpy costs more than its work.
    rows = [sample.boxes for sample, _, _ in parts]
    each = (np.array(frames) / (context.width, context.height)).astype(np.float32).repeat([*map(len, rows)], axis=0)
    scale, offset, low, high = each.swapaxes(0, 1)
    return Sample(canvas, clipped(moved(np.concatenate(rows), scale, offset), low, high))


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
