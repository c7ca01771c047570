"""AutoAugment for detection (Zoph et al., "Learning Data Augmentation Strategies for Object Detection")."""

import random
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from detector.data.augment.base import HIDDEN, MIN_VISIBLE, Context, Sample, SampleTransform, clipped
from detector.data.augment.colour import saturation_matrix
from detector.errors import nearest
from detector.media.resizing import PAD

Operation = Callable[[Sample, float, random.Random], Sample]  # the float is a strength from 0 to 1


def _affine(matrix: Callable[[float, int, int], np.ndarray]) -> Operation:
    """An operation from a [2, 3] pixel matrix, given a signed strength, width and height."""

    def operation(sample: Sample, strength: float, rng: random.Random) -> Sample:
        height, width = sample.image.shape[:2]
        forward = np.asarray(matrix(rng.choice((-strength, strength)), width, height), np.float64)
        on_centres = forward.copy()  # OpenCV counts from pixel centres, and boxes from pixel edges
        on_centres[:, 2] += (forward[:, :2].sum(axis=1) - 1) / 2
        image = cv2.warpAffine(sample.image, on_centres, (width, height), borderValue=[PAD] * 3)
        corners = sample.boxes[:, [[0, 1], [2, 1], [0, 3], [2, 3]]] * (width, height)
        corners = (corners @ forward[:, :2].T + forward[:, 2]) / (width, height)
        boxes = sample.boxes.copy()
        boxes[:, :2], boxes[:, 2:4] = corners.min(axis=1), corners.max(axis=1)
        return Sample(image, clipped(boxes))

    return operation


def _translate_y_in_boxes(sample: Sample, strength: float, rng: random.Random) -> Sample:
    """Slide the content of a third of the boxes. It moves by a share of the box, so small ones survive."""
    image, (height, width) = sample.image.copy(), sample.image.shape[:2]
    for x1, y1, x2, y2 in (sample.boxes[:, :4].clip(0, 1) * (width, height, width, height)).round().astype(int):
        if rng.random() < 1 / 3 and (rows := int(strength * (y2 - y1) / 2)):
            content = image[y1:y2, x1:x2][:: rng.choice((-1, 1))]
            content[rows:], content[:rows] = content[:-rows].copy(), PAD
    return Sample(image, sample.boxes)


def _cutout(sample: Sample, strength: float, rng: random.Random) -> Sample:
    """Grey out a square. A box that it all but hides becomes ignored."""
    image, boxes, (height, width) = sample.image.copy(), sample.boxes.copy(), sample.image.shape[:2]
    centre, reach = np.array([rng.random(), rng.random()]), 0.16 * strength
    low, high = (centre - reach).clip(0, 1), (centre + reach).clip(0, 1)
    image[int(low[1] * height) : int(high[1] * height), int(low[0] * width) : int(high[0] * width)] = PAD
    hidden = (np.minimum(boxes[:, 2:4], high) - np.maximum(boxes[:, :2], low)).clip(min=0).prod(axis=1)
    boxes[hidden > (1 - MIN_VISIBLE) * (boxes[:, 2:4] - boxes[:, :2]).prod(axis=1), HIDDEN] = 1
    return Sample(image, boxes)


def _pixels(change: Callable[[np.ndarray, float], np.ndarray]) -> Operation:
    """An operation that leaves the boxes alone, given a factor from 0.1 to 1.9."""
    return lambda sample, strength, _: Sample(change(sample.image, 0.1 + 1.8 * strength), sample.boxes)


OPERATIONS: dict[str, Operation] = {
    "translate_x": _affine(lambda s, w, h: np.array([[1, 0, 0.4 * s * w], [0, 1, 0]])),
    "translate_y": _affine(lambda s, w, h: np.array([[1, 0, 0], [0, 1, 0.4 * s * h]])),
    "shear_x": _affine(lambda s, w, h: np.array([[1, 0.3 * s, -0.15 * s * h], [0, 1, 0]])),
    "shear_y": _affine(lambda s, w, h: np.array([[1, 0, 0], [0.3 * s, 1, -0.15 * s * w]])),
    "rotate": _affine(lambda s, w, h: cv2.getRotationMatrix2D((w / 2, h / 2), 30 * s, 1)),
    "translate_y_in_boxes": _translate_y_in_boxes,
    "cutout": _cutout,
    "equalize": _pixels(lambda image, _: cv2.merge([cv2.equalizeHist(channel) for channel in cv2.split(image)])),
    "colour": _pixels(lambda image, factor: cv2.transform(image, saturation_matrix(factor))),
    "sharpness": _pixels(lambda image, factor: cv2.addWeighted(image, factor, cv2.blur(image, (3, 3)), 1 - factor, 0)),
}


class AutoAugment(SampleTransform):
    """Apply one of the `policy`'s sub-policies: a list of (operation, probability, magnitude from 0 to 10)."""

    def __init__(self, policy: Sequence[Sequence[tuple[str, float, float]]], p: float = 1.0) -> None:
        super().__init__(p=p)
        for name in {name for steps in policy for name, _, _ in steps} - OPERATIONS.keys():
            raise ValueError(f"there is no operation {name}. {nearest(name, OPERATIONS)}")
        self.policy = policy

    def transform(self, sample: Sample, context: Context) -> Sample:
        for name, probability, magnitude in self.py_random.choice(self.policy):
            if self.py_random.random() < probability:
                sample = OPERATIONS[name](sample, magnitude / 10, self.py_random)
        return sample
