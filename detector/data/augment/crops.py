"""SSD's crop and zoom-out (Liu et al., "SSD: Single Shot MultiBox Detector", sections 2.2 and 3.6)."""

from collections.abc import Sequence

import cv2
import numpy as np

from detector.data.augment.base import HIDDEN, Context, Sample, SampleTransform, cut, ignored, moved
from detector.media.resizing import PAD


class IoUConstrainedCrop(SampleTransform):
    """For each minimum IoU, try crops until every box overlaps one that much. Choose among those and the whole image.

    A box whose centre is in the crop is kept. What shows of any other is ignored, since it is not background.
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
        self.min_ious, self.scale, self.max_aspect, self.trials = [*min_ious], scale, max_aspect, trials

    def transform(self, sample: Sample, context: Context) -> Sample:
        height, width = sample.image.shape[:2]
        crop = self.choose(sample.boxes[~ignored(sample.boxes), :4])
        if crop is None:
            return sample
        x1, y1, x2, y2 = (crop * (width, height, width, height)).round().astype(int).tolist()
        if x1 == x2 or y1 == y2:
            return sample
        boxes = sample.boxes.copy()
        boxes[~_holds_centre(crop[None], boxes[:, :4])[0], HIDDEN] = 1
        return cut(Sample(sample.image, boxes), x1, y1, x2, y2)

    def choose(self, boxes: np.ndarray) -> np.ndarray | None:
        """A crop for [N, 4] boxes, both as fractions of the image, or None for the whole image."""
        areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
        # The first candidate in a random order that succeeds is a uniform choice among the successes.
        for min_iou in self.py_random.sample([*self.min_ious, None], len(self.min_ious) + 1):
            if min_iou is None:
                break
            if areas.min(initial=1) < min_iou * self.scale[0] ** 2:  # too small for even the smallest crop
                continue
            crops = self._trials()
            if not len(boxes):
                return crops[0]
            passed = _holds_centre(crops, boxes).any(axis=1)
            if min_iou > 0:
                passed &= _iou(crops, boxes, areas).min(axis=1) >= min_iou
            if passed.any():
                return crops[passed.argmax()]
        return None

    def _trials(self) -> np.ndarray:
        """[trials, 4] random crops."""
        size, shape, left, top = self.random_generator.random((4, self.trials))
        scale = self.scale[0] + size * (self.scale[1] - self.scale[0])
        widest = np.minimum(self.max_aspect, scale**-2)  # both sides stay within the image
        root = np.sqrt(1 / widest + shape * (widest - 1 / widest))
        width, height = scale * root, scale / root
        x, y = left * (1 - width), top * (1 - height)
        return np.array([x, y, x + width, y + height]).T


def _holds_centre(crops: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """[crops, boxes] bool. Here and below, one coordinate at a time: numpy is slow along an axis of 2."""
    (x1, y1, x2, y2), (x, y) = crops.T[..., None], (boxes[:, :2] + boxes[:, 2:]).T / 2
    return (x1 <= x) & (x < x2) & (y1 <= y) & (y < y2)


def _iou(crops: np.ndarray, boxes: np.ndarray, areas: np.ndarray) -> np.ndarray:
    (x1, y1, x2, y2), (left, top, right, bottom) = crops.T[..., None], boxes.T
    shared = np.maximum(np.minimum(x2, right) - np.maximum(x1, left), 0)
    shared *= np.maximum(np.minimum(y2, bottom) - np.maximum(y1, top), 0)
    return shared / ((x2 - x1) * (y2 - y1) + areas - shared)


class ZoomOut(SampleTransform):
    """Put the picture at a random place on a canvas up to `max_ratio` times as wide and high."""

    def __init__(self, max_ratio: float = 4.0, p: float = 0.5) -> None:
        super().__init__(p=p)
        self.max_ratio = max_ratio

    def transform(self, sample: Sample, context: Context) -> Sample:
        height, width = sample.image.shape[:2]
        spare = self.py_random.uniform(0, self.max_ratio - 1)
        rows, columns = int(height * spare), int(width * spare)
        top, left = self.py_random.randint(0, rows), self.py_random.randint(0, columns)
        image = cv2.copyMakeBorder(
            sample.image, top, rows - top, left, columns - left, cv2.BORDER_CONSTANT, value=[PAD] * 3
        )
        h, w = image.shape[:2]
        return Sample(image, moved(sample.boxes, (width / w, height / h), (left / w, top / h)))
