"""Changes of colour."""

import math
from collections.abc import Callable
from typing import Any

import albumentations as A
import cv2
import numpy as np

from detector.data.augment.checks import number

IDENTITY = np.eye(3)
TO_GREY = np.tile([0.299, 0.587, 0.114], (3, 1))
# The cross product with the grey axis of RGB. A change of hue is a rotation about that axis.
CROSS_GREY = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)


def saturation_matrix(factor: float) -> np.ndarray:
    """Return the [3, 3] matrix that multiplies the saturation of an RGB colour by `factor`."""
    return factor * IDENTITY + (1 - factor) * TO_GREY


def through_rgb(change: Callable[[np.ndarray], np.ndarray], image: np.ndarray) -> np.ndarray:
    """Apply a function of [H, W, 3] uint8 images to an image that may also be grey, or floats from 0 to 1."""
    if np.issubdtype(image.dtype, np.floating):
        as_bytes = (image.clip(0, 1) * 255).round().astype(np.uint8)
        return through_rgb(change, as_bytes).astype(image.dtype) / 255
    if image.dtype != np.uint8 or image.shape[2:] not in ((), (1,), (3,)):
        raise ValueError(f"Expected an RGB or grey image of uint8 or floats, not {image.dtype} of shape {image.shape}.")
    if image.shape[2:] == (3,):
        return change(image)
    return cv2.cvtColor(change(cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)), cv2.COLOR_RGB2GRAY).reshape(image.shape)


class Colour(A.ImageOnlyTransform):
    """Change brightness, contrast, saturation and hue at random. All are linear in RGB, so they take one pass.

    Args:
        brightness, contrast, saturation: Each is multiplied by a factor within 1 plus or minus this value.
        hue: The largest change of hue, as a fraction of the colour circle.
        p: The probability of applying the transform.
    """

    def __init__(
        self,
        brightness: float = 0.2,
        contrast: float = 0.2,
        saturation: float = 0.3,
        hue: float = 0.015,
        p: float = 1.0,
    ) -> None:
        super().__init__(p=p)
        self.brightness = number("brightness", brightness, 0, 1)
        self.contrast = number("contrast", contrast, 0, 1)
        self.saturation = number("saturation", saturation, 0, 2)
        self.hue = number("hue", hue, 0, 1)

    def get_params(self) -> dict[str, Any]:
        limits = self.brightness, self.contrast, self.saturation, self.hue
        brightness, contrast, saturation, hue = (self.py_random.uniform(-limit, limit) for limit in limits)
        cos, sin = math.cos(math.tau * hue), math.sin(math.tau * hue)
        hue_rotation = cos * IDENTITY + (1 - cos) / 3 + sin * CROSS_GREY
        matrix = np.full((3, 4), -128 * contrast)  # the last column is an offset, so that contrast keeps mid-grey
        matrix[:, :3] = (1 + contrast) * saturation_matrix(1 + saturation) @ hue_rotation
        return {"matrix": (1 + brightness) * matrix}

    def apply(self, img: np.ndarray, *args: Any, **params: Any) -> np.ndarray:
        return through_rgb(lambda rgb: cv2.transform(rgb, params["matrix"]), img)
