"""What the transforms share.

A box row is x1, y1, x2, y2 as fractions of the image, its label, and the share of the object that is hidden by all cuts
so far. A share of 1 marks a region that is ignored however much of it shows, such as a crowd.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import albumentations as A
import numpy as np
from numpy.typing import ArrayLike

LABEL, HIDDEN, COLUMNS = 4, 5, 6
MIN_VISIBLE = 0.25  # a box with less in view is too hard to ask for, yet is not background
MIN_PRESENT = 0.05  # with less than this in view, it is gone


class Sample(NamedTuple):
    image: np.ndarray  # [H, W, 3] uint8 RGB
    boxes: np.ndarray  # [N, 6] float32 rows


class Context(NamedTuple):
    """What a transform may need beyond its sample. Albumentations passes it on under the key `context`."""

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


def ignored(boxes: np.ndarray) -> np.ndarray:
    """[N] bool: the rows that are neither asked for nor background."""
    return boxes[:, HIDDEN] > 1 - MIN_VISIBLE


def moved(boxes: np.ndarray, scale: ArrayLike, offset: ArrayLike) -> np.ndarray:
    """The rows with `x * scale + offset` for each corner. Both are an x and a y, for all rows or for each."""
    result = boxes.copy()
    result[:, :2] = boxes[:, :2] * scale + offset
    result[:, 2:4] = boxes[:, 2:4] * scale + offset
    return result


def clipped(boxes: np.ndarray, low: ArrayLike = 0.0, high: ArrayLike = 1.0) -> np.ndarray:
    """The rows cut to the picture, or to windows from `low` to `high`. Those that are all but gone are dropped."""
    result = boxes.copy()
    result[:, :2], result[:, 2:4] = np.maximum(boxes[:, :2], low), np.minimum(boxes[:, 2:4], high)
    shares = np.maximum(result[:, 2:4] - result[:, :2], 0) / np.maximum(boxes[:, 2:4] - boxes[:, :2], 1e-12)
    share = shares[:, 0] * shares[:, 1]
    visible = share * (1 - boxes[:, HIDDEN])
    result[:, HIDDEN] = 1 - visible
    return result[(visible > MIN_PRESENT) | ((share > 0) & (boxes[:, HIDDEN] == 1))]


def cut(sample: Sample, x1: int, y1: int, x2: int, y2: int) -> Sample:
    """A window of the sample, given in pixels."""
    height, width = sample.image.shape[:2]
    scale, offset = (width / (x2 - x1), height / (y2 - y1)), (-x1 / (x2 - x1), -y1 / (y2 - y1))
    return Sample(sample.image[y1:y2, x1:x2], clipped(moved(sample.boxes, scale, offset)))
