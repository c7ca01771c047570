"""Colour changes."""

import math
from typing import Any

import albumentations as A
import cv2
import numpy as np

IDENTITY = np.eye(3)
LUMA = np.tile([0.299, 0.587, 0.114], (3, 1))
ABOUT_GREY = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)  # a quarter turn round the grey axis


def saturation_matrix(factor: float) -> np.ndarray:
    return factor * IDENTITY + (1 - factor) * LUMA


class Colour(A.ImageOnlyTransform):
    """Random brightness, contrast, saturation and hue. All are linear in RGB, so one pass applies them together."""

    def __init__(
        self,
        brightness: float = 0.2,
        contrast: float = 0.2,
        saturation: float = 0.3,
        hue: float = 0.015,
        p: float = 1.0,
    ) -> None:
        """The first three are factors within 1 plus or minus the value; `hue` is in whole turns."""
        super().__init__(p=p)
        self.limits = brightness, contrast, saturation, hue

    def get_params(self) -> dict[str, Any]:
        brightness, contrast, saturation, hue = (self.py_random.uniform(-limit, limit) for limit in self.limits)
        cos, sin = math.cos(math.tau * hue), math.sin(math.tau * hue)
        turn = cos * IDENTITY + (1 - cos) / 3 + sin * ABOUT_GREY
        matrix = np.full((3, 4), -128 * contrast)
        matrix[:, :3] = (1 + contrast) * saturation_matrix(1 + saturation) @ turn
        return {"matrix": (1 + brightness) * matrix}

    def apply(self, img: np.ndarray, *args: Any, **params: Any) -> np.ndarray:
        return cv2.transform(img, params["matrix"])
