"""AutoAugment for detection (Zoph et al., "Learning Data Augmentation Strategies for Object Detection")."""

import random
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import cv2
import numpy as np

from detector.data.augment.base import HIDDEN, LABEL, MIN_VISIBLE, Context, Sample, SampleTransform, clipped, ignored
from detector.data.augment.checks import is_list, number
from detector.data.augment.colour import saturation_matrix, through_rgb
from detector.data.augment.geometric import corners_in
from detector.errors import nearest
from detector.media.resizing import PAD

Operation = Callable[[Sample, float, random.Random], Sample]  # the float is a strength from 0 to 1


def _affine(matrix: Callable[[float, int, int], np.ndarray]) -> Operation:
    """Make an operation from a function of (signed strength, width, height) that returns a [2, 3] pixel matrix."""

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
    """Slide the pixels in a third of the boxes up or down, by a fraction of the box so that small objects survive."""
    image = sample.image.copy()
    height, width = image.shape[:2]
    for x1, y1, x2, y2 in (sample.boxes[:, :4].clip(0, 1) * (width, height, width, height)).round().astype(int):
        distance = int(strength * (y2 - y1) / 2)
        if rng.random() < 1 / 3 and distance:
            direction = rng.choice((-1, 1))
            content = image[y1:y2, x1:x2][::direction]  # sliding an upside-down view down slides the image up
            content[distance:] = content[:-distance].copy()
            content[:distance] = PAD
    return Sample(image, sample.boxes)


def _cutout(sample: Sample, strength: float, rng: random.Random) -> Sample:
    """Cover a random square with grey. A box that it mostly covers becomes ignored."""
    image, boxes = sample.image.copy(), sample.boxes.copy()
    height, width = image.shape[:2]
    centre, half_side = np.array([rng.random(), rng.random()]), 0.16 * strength
    low, high = (centre - half_side).clip(0, 1), (centre + half_side).clip(0, 1)
    image[int(low[1] * height) : int(high[1] * height), int(low[0] * width) : int(high[0] * width)] = PAD
    hidden = (np.minimum(boxes[:, 2:4], high) - np.maximum(boxes[:, :2], low)).clip(min=0).prod(axis=1)
    boxes[hidden > (1 - MIN_VISIBLE) * (boxes[:, 2:4] - boxes[:, :2]).prod(axis=1), HIDDEN] = 1
    return Sample(image, boxes)


def _pixels(change: Callable[[np.ndarray, float], np.ndarray]) -> Operation:
    """Make an operation from a function of (image, factor from 0.1 to 1.9) that moves no pixel."""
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
    """Apply the operations of one sub-policy, which is chosen at random.

    In an `A.Compose`, a box with less than a quarter of its object left in view is dropped. Masks and keypoints are
    refused, since some operations move only the pixels inside boxes.

    Args:
        policy: The sub-policies. Each is a list of (name in `OPERATIONS`, probability, magnitude from 0 to 10).
        p: The probability of applying the transform.
    """

    works_alone = True

    def __init__(self, policy: Sequence[Sequence[tuple[str, float, float]]], p: float = 1.0) -> None:
        super().__init__(p=p)
        _check(policy)
        self.policy = policy

    def transform(self, sample: Sample, context: Context) -> Sample:
        for name, probability, magnitude in self.py_random.choice(self.policy):
            if self.py_random.random() < probability:
                sample = OPERATIONS[name](sample, magnitude / 10, self.py_random)
        return sample

    def get_params_dependent_on_data(self, params: dict[str, Any], data: dict[str, Any]) -> dict[str, Any]:
        # Each step has a seed of its own, so that it does the same to the image, the boxes and any further targets.
        steps = [
            (name, magnitude / 10, self.py_random.getrandbits(64))
            for name, probability, magnitude in self.py_random.choice(self.policy)
            if self.py_random.random() < probability
        ]
        return {"steps": steps, "corners": corners_in(data)}

    def apply(self, img: np.ndarray, *args: Any, **params: Any) -> np.ndarray:
        return through_rgb(lambda rgb: _replayed(params["steps"], rgb, params["corners"]).image, img)

    def apply_to_bboxes(self, bboxes: np.ndarray, *args: Any, **params: Any) -> np.ndarray:
        if not len(bboxes):
            return bboxes
        rows = _replayed(params["steps"], np.zeros((*params["shape"][:2], 3), np.uint8), bboxes[:, :4]).boxes
        rows = rows[~ignored(rows)]
        return np.hstack([rows[:, :4], bboxes[rows[:, LABEL].astype(int), 4:]])

    def apply_to_mask(self, mask: np.ndarray, *args: Any, **params: Any) -> np.ndarray:
        raise NotImplementedError("AutoAugment takes images and boxes, but not masks.")

    def apply_to_keypoints(self, keypoints: np.ndarray, *args: Any, **params: Any) -> np.ndarray:
        raise NotImplementedError("AutoAugment takes images and boxes, but not keypoints.")


def _replayed(steps: Sequence[tuple[str, float, int]], image: np.ndarray, corners: np.ndarray) -> Sample:
    """Apply (operation, strength, seed) steps. In the result, each box's label is its index in `corners`."""
    rows = np.column_stack([corners, np.arange(len(corners)), np.zeros(len(corners))])
    sample = Sample(image, rows.astype(np.float32))
    for name, strength, seed in steps:
        sample = OPERATIONS[name](sample, strength, random.Random(seed))
    return sample


def _check(policy: Any) -> None:
    if not is_list(policy) or not policy or not all(is_list(steps) for steps in policy):
        raise ValueError("policy must be a list of sub-policies, each of which is a list of steps.")
    for step in chain.from_iterable(policy):
        if not is_list(step) or len(step) != 3:
            raise ValueError(f"each step of policy must be [operation, probability, magnitude], not {step!r}.")
        name, probability, magnitude = step
        if str(name) not in OPERATIONS:
            raise ValueError(f"there is no operation {name}. {nearest(str(name), OPERATIONS)}")
        number(f"the probability of {name}", probability, 0, 1)
        number(f"the magnitude of {name}", magnitude, 0, 10)
