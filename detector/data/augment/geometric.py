"""Lets the transforms that crop, pad or zoom one picture run in any `A.Compose`, with masks and keypoints."""

from typing import Any, NamedTuple

import numpy as np

from detector.data.augment.base import SampleTransform, moved
from detector.media.resizing import PAD, resize

Window = tuple[int, int, int, int]  # x1, y1, x2, y2 in pixels


class Placement(NamedTuple):
    """A window of the old image is resized into a window of a new, otherwise empty image."""

    source: Window
    target: Window
    height: int  # of the new image
    width: int

    def scale_and_offset(self) -> tuple[np.ndarray, np.ndarray]:
        """Return two [2] arrays, with which the old pixel `xy` moves to `xy * scale + offset`."""
        source, target = np.array(self.source), np.array(self.target)
        scale = (target[2:] - target[:2]) / (source[2:] - source[:2])
        return scale, target[:2] - source[:2] * scale


class GeometricTransform(SampleTransform):
    """A transform that a `Placement` describes.

    In an `A.Compose`, it returns boxes unclipped, as albumentations' own crops do, so that `min_visibility` and the
    other `BboxParams` decide which of them are kept.
    """

    works_alone = True

    def placement(self, height: int, width: int, boxes: np.ndarray) -> Placement:
        """Draw a random placement for an image of this size, whose [N, 4] boxes are in fractions of it."""
        raise NotImplementedError

    def get_params_dependent_on_data(self, params: dict[str, Any], data: dict[str, Any]) -> dict[str, Any]:
        height, width = params["shape"][:2]
        return {"placement": self.placement(height, width, corners_in(data))}

    def apply(self, img: np.ndarray, *args: Any, **params: Any) -> np.ndarray:
        placement = Placement(*params["placement"])
        x1, y1, x2, y2 = placement.target
        part = resize(_window_of(img, placement.source), x2 - x1, y2 - y1)
        grey = PAD / 255 if np.issubdtype(img.dtype, np.floating) else PAD
        return _on_canvas(part.reshape(y2 - y1, x2 - x1, *img.shape[2:]), placement, grey)

    def apply_to_mask(self, mask: np.ndarray, *args: Any, **params: Any) -> np.ndarray:
        placement = Placement(*params["placement"])
        x1, y1, x2, y2 = placement.target
        part = _window_of(mask, placement.source)
        rows, columns = _nearest(part.shape[0], y2 - y1), _nearest(part.shape[1], x2 - x1)
        return _on_canvas(part[rows[:, None], columns], placement, 0)

    def apply_to_bboxes(self, bboxes: np.ndarray, *args: Any, **params: Any) -> np.ndarray:
        if not len(bboxes):
            return bboxes
        placement, (height, width) = Placement(*params["placement"]), params["shape"][:2]
        scale, offset = placement.scale_and_offset()
        new_size = np.array([placement.width, placement.height])
        return moved(bboxes, scale * (width, height) / new_size, offset / new_size)

    def apply_to_keypoints(self, keypoints: np.ndarray, *args: Any, **params: Any) -> np.ndarray:
        if not len(keypoints):
            return keypoints
        scale, offset = Placement(*params["placement"]).scale_and_offset()
        result = keypoints.astype(np.result_type(keypoints, np.float32))  # rows of x, y, z, angle, size, labels
        result[:, :2] = keypoints[:, :2] * scale + offset
        result[:, 4:5] *= scale.max()
        return result


def corners_in(data: dict[str, Any]) -> np.ndarray:
    """Return the [N, 4] corners of the boxes that albumentations passes to a transform. There may be none."""
    boxes = data.get("bboxes")
    return np.empty((0, 4), np.float32) if boxes is None or not len(boxes) else boxes[:, :4]


def _window_of(array: np.ndarray, window: Window) -> np.ndarray:
    x1, y1, x2, y2 = window
    return array[y1:y2, x1:x2]


def _nearest(old_length: int, new_length: int) -> np.ndarray:
    """Return the old pixel under the centre of each new one. Masks hold ids, which must not be blended."""
    return ((np.arange(new_length) + 0.5) * old_length / new_length).astype(int)


def _on_canvas(part: np.ndarray, placement: Placement, fill: float) -> np.ndarray:
    canvas = np.full((placement.height, placement.width, *part.shape[2:]), fill, part.dtype)
    _window_of(canvas, placement.target)[:] = part
    return canvas
