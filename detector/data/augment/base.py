"""What the transforms share. A box row is x1, y1, x2, y2 as fractions of the image, its label, and an ignore flag."""

from collections.abc import Callable
from typing import Any, NamedTuple

import albumentations as A
import numpy as np

LABEL, IGNORE = 4, 5
MIN_VISIBLE = 0.25  # a box with less in view is too hard to ask for, yet is not background
MIN_PRESENT = 0.05  # with less than this in view, it is gone


class Sample(NamedTuple):
    image: np.ndarray  # [H, W, 3] uint8 RGB
    boxes: np.ndarray  # [N, 6] float32 rows


class Context(NamedTuple):
    """What a transform may need beyond its sample. It travels through `Compose` under the key `context`."""

    height: int  # of this step's input
    width: int
    letterbox: bool
    another: Callable[[], Sample]  # a random training sample, not yet augmented


class SampleTransform(A.DualTransform):
    """A transform that works out the new picture and its boxes together."""

    def transform(self, sample: Sample, context: Context) -> Sample:
        raise NotImplementedError

    def get_params_dependent_on_data(self, params: dict[str, Any], data: dict[str, Any]) -> dict[str, Any]:
        return {"result": self.transform(Sample(data["image"], data["bboxes"]), data["context"])}

    def apply(self, img: np.ndarray, *args: Any, **params: Any) -> np.ndarray:
        return params["result"].image

    def apply_to_bboxes(self, bboxes: np.ndarray, *args: Any, **params: Any) -> np.ndarray:
        return params["result"].boxes


def moved(boxes: np.ndarray, scale: tuple[float, float], offset: tuple[float, float]) -> np.ndarray:
    """The rows with `x * scale + offset` for each corner."""
    return boxes * np.array([*scale, *scale, 1, 1], np.float32) + np.array([*offset, *offset, 0, 0], np.float32)


def clipped(boxes: np.ndarray) -> np.ndarray:
    """The rows cut to the picture. Those mostly outside become ignored, and those all but outside are dropped."""
    corners = boxes[:, :4]
    if not len(boxes) or (corners.min() >= 0 and corners.max() <= 1):
        return boxes
    result = boxes.copy()
    result[:, :4] = corners.clip(0, 1)
    seen, whole = ((b[:, 2] - b[:, 0]) * (b[:, 3] - b[:, 1]) for b in (result, boxes))
    result[seen < MIN_VISIBLE * whole, IGNORE] = 1
    return result[(seen > MIN_PRESENT * whole) | ((seen > 0) & (boxes[:, IGNORE] > 0))]


def cut(sample: Sample, x1: int, y1: int, x2: int, y2: int) -> Sample:
    """A window of the sample, given in pixels."""
    height, width = sample.image.shape[:2]
    scale, offset = (width / (x2 - x1), height / (y2 - y1)), (-x1 / (x2 - x1), -y1 / (y2 - y1))
    return Sample(sample.image[y1:y2, x1:x2], clipped(moved(sample.boxes, scale, offset)))
