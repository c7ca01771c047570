"""The training sample that the transforms pass on, and the operations on its boxes that they have in common.

Each box is a row of six numbers: x1, y1, x2, y2 as fractions of the image, the class, and the fraction of the object
that earlier transforms have cut off or covered. A hidden fraction of 1 marks a region that is always ignored, such as a
crowd. An ignored box is neither a training target nor background.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import albumentations as A
import numpy as np
from numpy.typing import ArrayLike

LABEL, HIDDEN = 4, 5  # the columns that follow the corners
COLUMNS = 6
MIN_VISIBLE = 0.25  # a box with less of its object in view is ignored
MIN_PRESENT = 0.05  # and with less than this, it is dropped


class Sample(NamedTuple):
    """One training image and its boxes."""

    image: np.ndarray  # [H, W, 3] uint8 RGB
    boxes: np.ndarray  # [N, 6] float32 rows


class Context(NamedTuple):
    """What a transform may need in training besides its sample."""

    height: int  # of the network's input at this step, in pixels
    width: int
    letterbox: bool  # whether resizing keeps the aspect ratio
    another: Callable[[], Sample]  # returns a random training sample, not yet augmented


class SampleTransform(A.DualTransform):
    """A transform that computes the new image and its boxes together, in `transform`.

    Attributes:
        works_alone: Whether it also runs in an ordinary `A.Compose`, where there is no `Context`. It then has to
            implement albumentations' own methods too: `apply`, `apply_to_bboxes` and so on.
    """

    works_alone: ClassVar[bool] = False

    def transform(self, sample: Sample, context: Context) -> Sample:
        """Return the augmented sample. The arrays of `sample` must not be written to."""
        raise NotImplementedError

    def __call__(self, *args: Any, force_apply: bool = False, **data: Any) -> Any:
        context = data.get("context")
        if isinstance(context, Context):  # in training, inside a group such as A.OneOf
            if not self.should_apply(force_apply):
                return data
            image, boxes = self.transform(Sample(data["image"], data["bboxes"]), context)
            return data | {"image": image, "bboxes": boxes}
        if not self.works_alone:
            raise ValueError(
                f"{type(self).__name__} needs other pictures from the training set, which an A.Compose cannot give it. "
                "Use it in detector's training, under augment.* or in a Pipeline."
            )
        return super().__call__(*args, force_apply=force_apply, **data)


def ignored(boxes: np.ndarray) -> np.ndarray:
    """Return [N] bool: which of the [N, 6] boxes are neither training targets nor background."""
    return boxes[:, HIDDEN] > 1 - MIN_VISIBLE


def moved(boxes: np.ndarray, scale: ArrayLike, offset: ArrayLike) -> np.ndarray:
    """Return a copy of the boxes in which each corner is `corner * scale + offset`.

    Args:
        boxes: [N, 4 or more] rows that begin with x1, y1, x2, y2.
        scale, offset: An x and a y, as [2] for all boxes or as [N, 2].
    """
    result = boxes.copy()
    result[:, :2] = boxes[:, :2] * scale + offset
    result[:, 2:4] = boxes[:, 2:4] * scale + offset
    return result


def clipped(boxes: np.ndarray, low: ArrayLike = 0.0, high: ArrayLike = 1.0) -> np.ndarray:
    """Clip boxes to a window, update their hidden fractions, and drop those that are almost entirely gone.

    Args:
        boxes: [N, 6] rows.
        low, high: The window's top-left and bottom-right corners, as [2] or [N, 2]. By default, the whole image.
    """
    result = boxes.copy()
    result[:, :2], result[:, 2:4] = np.maximum(boxes[:, :2], low), np.minimum(boxes[:, 2:4], high)
    sides_left = np.maximum(result[:, 2:4] - result[:, :2], 0) / np.maximum(boxes[:, 2:4] - boxes[:, :2], 1e-12)
    area_left = sides_left[:, 0] * sides_left[:, 1]
    visible = area_left * (1 - boxes[:, HIDDEN])
    result[:, HIDDEN] = 1 - visible
    is_region_in_view = (area_left > 0) & (boxes[:, HIDDEN] == 1)
    return result[(visible > MIN_PRESENT) | is_region_in_view]


def cut(sample: Sample, x1: int, y1: int, x2: int, y2: int) -> Sample:
    """Crop a sample to a window, given in pixels. The new image is a view of the old one."""
    height, width = sample.image.shape[:2]
    scale, offset = (width / (x2 - x1), height / (y2 - y1)), (-x1 / (x2 - x1), -y1 / (y2 - y1))
    return Sample(sample.image[y1:y2, x1:x2], clipped(moved(sample.boxes, scale, offset)))
