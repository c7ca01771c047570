"""SSD's crop and zoom-out (Liu et al., "SSD: Single Shot MultiBox Detector", sections 2.2 and 3.6)."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from detector.data.augment.base import HIDDEN, Context, Sample, cut, ignored, moved
from detector.data.augment.checks import interval, number, numbers
from detector.data.augment.geometric import GeometricTransform, Placement, Window
from detector.media.resizing import PAD


class IoUConstrainedCrop(GeometricTransform):
    """SSD's random crop, which overlaps every box by a randomly chosen minimum IoU.

    For each of `min_ious`, it tries random crops until one overlaps every box by that much and contains the centre of
    at least one. It then chooses uniformly among the crops that it found and the whole image.

    A box is kept if its centre is in the crop. In an `A.Compose` the others are dropped. In detector's training, what
    is visible of them becomes an ignored region. Masks and keypoints are cropped with the image.

    Args:
        min_ious: The minimum IoUs to choose among.
        scale: The range of a crop's size: the square root of its area, as a fraction of the image's.
        max_aspect: The most that a crop's aspect ratio may differ from the image's, as a factor.
        trials: How many crops to try for each minimum IoU.
        p: The probability of applying the transform.
    """

    def __init__(
        self,
        min_ious: Sequence[float] = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9),
        scale: Sequence[float] = (0.3, 1.0),
        max_aspect: float = 2.0,
        trials: int = 50,
        p: float = 1.0,
    ) -> None:
        super().__init__(p=p)
        self.min_ious = numbers("min_ious", min_ious, 0, 1)
        self.scale = interval("scale", scale, 0.001, 1)
        self.max_aspect = number("max_aspect", max_aspect, 1, 1000)
        self.trials = int(number("trials", trials, 1, 100_000))

    def transform(self, sample: Sample, context: Context) -> Sample:
        crop = self.choose(sample.boxes[~ignored(sample.boxes), :4])
        if crop is None or not (window := _in_pixels(crop, *sample.image.shape[:2])):
            return sample
        boxes = sample.boxes.copy()
        boxes[~_contain_centres(crop[None], boxes[:, :4])[0], HIDDEN] = 1
        return cut(Sample(sample.image, boxes), *window)

    def placement(self, height: int, width: int, boxes: np.ndarray) -> Placement:
        crop = self.choose(boxes)
        window = None if crop is None else _in_pixels(crop, height, width)
        if window and len(boxes) and not _contain_centres(_in_fractions(window, height, width), boxes).any():
            window = None  # rounding to whole pixels has moved the edge past the only centre
        x1, y1, x2, y2 = window or (0, 0, width, height)
        return Placement((x1, y1, x2, y2), (0, 0, x2 - x1, y2 - y1), y2 - y1, x2 - x1)

    def apply_to_bboxes(self, bboxes: np.ndarray, *args: Any, **params: Any) -> np.ndarray:
        boxes = super().apply_to_bboxes(bboxes, **params)
        return boxes[_contain_centres(np.array([[0, 0, 1, 1]]), boxes[:, :4])[0]] if len(boxes) else boxes

    def choose(self, boxes: np.ndarray) -> np.ndarray | None:
        """Return a [4] crop for [N, 4] boxes, or None for the whole image. Both are xyxy in fractions of the image."""
        areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
        # Taking the first success in a random order is a uniform choice among all successes, and is quicker.
        for min_iou in self.py_random.sample([*self.min_ious, None], len(self.min_ious) + 1):
            if min_iou is None:
                break
            if areas.min(initial=1) < min_iou * self.scale[0] ** 2:  # a box is too small for even the smallest crop
                continue
            crops = self._random_crops()
            if not len(boxes):
                return crops[0]
            passed = _contain_centres(crops, boxes).any(axis=1)
            if min_iou > 0:
                passed &= _iou(crops, boxes, areas).min(axis=1) >= min_iou
            if passed.any():
                return crops[passed.argmax()]
        return None

    def _random_crops(self) -> np.ndarray:
        """Return [trials, 4] crops that lie within the image."""
        size, shape, left, top = self.random_generator.random((4, self.trials))
        scale = self.scale[0] + size * (self.scale[1] - self.scale[0])
        max_aspect = np.minimum(self.max_aspect, scale**-2)  # so that neither side is longer than the image's
        stretch = np.sqrt(1 / max_aspect + shape * (max_aspect - 1 / max_aspect))
        width, height = scale * stretch, scale / stretch
        x, y = left * (1 - width), top * (1 - height)
        return np.array([x, y, x + width, y + height]).T


def _in_pixels(crop: np.ndarray, height: int, width: int) -> Window | None:
    """Round a crop to whole pixels. Return None if none are left."""
    x1, y1, x2, y2 = (crop * (width, height, width, height)).round().astype(int).tolist()
    return (x1, y1, x2, y2) if x1 < x2 and y1 < y2 else None


def _in_fractions(window: Window, height: int, width: int) -> np.ndarray:
    return np.array([window]) / (width, height, width, height)


# The next two functions take one coordinate at a time, since NumPy is slow along an axis of length 2.
def _contain_centres(crops: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return [crops, boxes] bool: whether each crop contains the centre of each box."""
    x1, y1, x2, y2 = crops.T[..., None]
    x, y = (boxes[:, :2] + boxes[:, 2:]).T / 2
    return (x1 <= x) & (x < x2) & (y1 <= y) & (y < y2)


def _iou(crops: np.ndarray, boxes: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Return the [crops, boxes] IoUs, given the boxes' areas."""
    x1, y1, x2, y2 = crops.T[..., None]
    left, top, right, bottom = boxes.T
    intersection = np.maximum(np.minimum(x2, right) - np.maximum(x1, left), 0)
    intersection *= np.maximum(np.minimum(y2, bottom) - np.maximum(y1, top), 0)
    return intersection / ((x2 - x1) * (y2 - y1) + areas - intersection)


class ZoomOut(GeometricTransform):
    """Put the picture at a random place on a larger grey canvas, which makes its objects smaller.

    Args:
        max_ratio: The canvas is up to this many times as wide and as high as the picture.
        p: The probability of applying the transform.
    """

    def __init__(self, max_ratio: float = 4.0, p: float = 0.5) -> None:
        super().__init__(p=p)
        self.max_ratio = number("max_ratio", max_ratio, 1, 32)

    def transform(self, sample: Sample, context: Context) -> Sample:
        height, width = sample.image.shape[:2]
        _, (x1, y1, x2, y2), new_height, new_width = self.placement(height, width, sample.boxes)
        image = cv2.copyMakeBorder(
            sample.image, y1, new_height - y2, x1, new_width - x2, cv2.BORDER_CONSTANT, value=[PAD] * 3
        )
        scale, offset = (width / new_width, height / new_height), (x1 / new_width, y1 / new_height)
        return Sample(image, moved(sample.boxes, scale, offset))

    def placement(self, height: int, width: int, boxes: np.ndarray) -> Placement:
        growth = self.py_random.uniform(0, self.max_ratio - 1)
        added_rows, added_columns = int(height * growth), int(width * growth)
        top, left = self.py_random.randint(0, added_rows), self.py_random.randint(0, added_columns)
        target = (left, top, left + width, top + height)
        return Placement((0, 0, width, height), target, height + added_rows, width + added_columns)
