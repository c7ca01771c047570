"""Bring an image to the network's size, in the same way for training and for prediction."""

import cv2
import numpy as np

from detector.model.spec import Size, height_and_width

PAD = 114  # the grey that fills the input beyond the image
DARKNET_PAD = 128  # Darknet fills it with 0.5


def fitted(width: int, height: int, size: Size) -> tuple[int, int]:
    """Return the width and height of an image once it is scaled, up or down, to just fit into `size`."""
    max_height, max_width = height_and_width(size)
    scale = min(max_width / width, max_height / height)
    return max(round(width * scale), 1), max(round(height * scale), 1)


def resize(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resize an [H, W, 3] image without skipping any pixel. It is returned as it is if it has that size already."""
    # Bilinear sampling skips pixels when it shrinks by more than 2, and INTER_AREA is slow but for whole factors.
    # So go to the target times a power of 2, and halve from there.
    across, down = _power_of_2_below(image.shape[1] / width), _power_of_2_below(image.shape[0] / height)
    if image.shape[:2] != (height * down, width * across):
        image = cv2.resize(image, (width * across, height * down), interpolation=cv2.INTER_LINEAR)
    while across > 1 or down > 1:
        across, down = max(across // 2, 1), max(down // 2, 1)
        image = cv2.resize(image, (width * across, height * down), interpolation=cv2.INTER_LINEAR)
    return image


def _power_of_2_below(ratio: float) -> int:
    """Return the largest power of 2 that is less than `ratio`, or 1 if there is none."""
    power = 1
    while 2 * power < ratio:
        power *= 2
    return power
